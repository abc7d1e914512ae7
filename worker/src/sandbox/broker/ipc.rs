//! System V memory, semaphores and message queues at the `basic` level. A program has keys of its
//! own, and reaches only the objects that it has made.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use libc::{IPC_CREAT, IPC_EXCL, IPC_PRIVATE, IPC_RMID, c_long};
use rustix::io::Errno;

use super::caller::{Caller, errno};
use super::filter::{Filter, When};
use super::listener::Answer;

/// The calls for one kind of object. All but `get` take its id first.
#[derive(PartialEq)]
struct Kind {
    get: c_long,
    control: c_long,
    /// Which argument of `get` has the flags, and which of `control` the command.
    places: (usize, usize),
    uses: &'static [c_long],
}

static KINDS: [Kind; 3] = [
    Kind {
        get: libc::SYS_shmget,
        control: libc::SYS_shmctl,
        places: (2, 1),
        uses: &[libc::SYS_shmat],
    },
    Kind {
        get: libc::SYS_semget,
        control: libc::SYS_semctl,
        places: (2, 2),
        uses: &[libc::SYS_semop, libc::SYS_semtimedop],
    },
    Kind {
        get: libc::SYS_msgget,
        control: libc::SYS_msgctl,
        places: (1, 1),
        uses: &[libc::SYS_msgsnd, libc::SYS_msgrcv],
    },
];

struct Object {
    kind: &'static Kind,
    key: i32,
    id: i32,
}

/// A supervisor runs one program, so these are that program's.
static MADE: Mutex<Vec<Object>> = Mutex::new(Vec::new());

fn made() -> MutexGuard<'static, Vec<Object>> {
    MADE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Kind {
    fn calls(&self) -> impl Iterator<Item = c_long> {
        [self.get, self.control].into_iter().chain(self.uses.iter().copied())
    }
}

pub fn watch(filter: &mut Filter) {
    KINDS.iter().flat_map(Kind::calls).for_each(|call| filter.hold(call, When::Always));
    // POSIX queues have names that no path rule covers.
    for call in [libc::SYS_mq_open, libc::SYS_mq_unlink] {
        filter.answer(call, When::Always, libc::ENOSYS);
    }
}

/// `None` if the call is not one of these.
pub fn answer(caller: &Caller) -> Option<Result<Answer, Errno>> {
    let (call, arguments) = caller.call();
    let kind = KINDS.iter().find(|kind| kind.calls().any(|it| it == call))?;
    if call == kind.get {
        return Some(get(kind, arguments).map(Answer::Number));
    }
    let mut made = made();
    let Some(own) = made.iter().position(|it| it.kind == kind && it.id == arguments[0] as i32)
    else {
        return Some(Err(Errno::INVAL));
    };
    if call == kind.control && arguments[kind.places.1] as i32 == IPC_RMID {
        // It may still be attached to, until its last user has gone.
        made[own].key = IPC_PRIVATE;
    }
    Some(Ok(Answer::Continue))
}

fn get(kind: &'static Kind, arguments: [u64; 6]) -> Result<i32, Errno> {
    let (key, flags, mut made) = (arguments[0] as i32, arguments[kind.places.0] as i32, made());
    match made.iter().find(|it| it.kind == kind && it.key == key && key != IPC_PRIVATE) {
        Some(_) if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 => return Err(Errno::EXIST),
        Some(known) => return Ok(known.id),
        None if key != IPC_PRIVATE && flags & IPC_CREAT == 0 => return Err(Errno::NOENT),
        None => {}
    }
    // SAFETY: these calls take only numbers.
    match unsafe { libc::syscall(kind.get, IPC_PRIVATE, arguments[1], arguments[2]) } as i32 {
        id @ 0.. => {
            made.push(Object { kind, key, id });
            Ok(id)
        }
        _ => Err(errno(io::Error::last_os_error())),
    }
}

/// The kernel would keep them until the machine restarts.
pub fn remove_all() {
    const _: () = assert!(IPC_RMID == 0);
    for Object { kind, id, .. } in made().drain(..) {
        // SAFETY: whichever argument is the command, it is `IPC_RMID`, which reads no memory.
        unsafe { libc::syscall(kind.control, id, 0, 0, 0) };
    }
}
