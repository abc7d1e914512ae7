//! Truncation, which Landlock judges only from ABI 3.
//!
//! Before that it judges every open for writing, and so `creat` and `ftruncate`. That leaves
//! `truncate`, and an open with `O_TRUNC` that does not ask to write.

use std::fs;
use std::os::unix::ffi::OsStringExt;

use libc::{O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};
use rustix::io::Errno;

use super::caller::{Caller, errno, path_to};
use super::filter::{Filter, When};
use super::listener::Answer;
use crate::sandbox::Policy;

/// In this mode a file is opened for neither reading nor writing.
const BOTH_BITS: i32 = O_WRONLY | O_RDWR;

/// It must come before the other rules for opens.
pub fn watch(filter: &mut Filter, has_broker: bool) {
    for mode in [O_RDONLY, BOTH_BITS] {
        let when = |at| When::Masked(at, O_TRUNC | BOTH_BITS, O_TRUNC | mode);
        filter.answer(libc::SYS_openat, when(2), libc::EACCES);
        #[cfg(target_arch = "x86_64")]
        filter.answer(libc::SYS_open, when(1), libc::EACCES);
    }
    // A filter cannot read its flags. Programs fall back on `openat`.
    filter.answer(libc::SYS_openat2, When::Always, libc::ENOSYS);
    if has_broker {
        filter.hold(libc::SYS_truncate, When::Always);
    } else {
        filter.answer(libc::SYS_truncate, When::Always, libc::EACCES);
    }
}

/// Makes the call on the very file that was judged. It is never left to the kernel.
pub fn truncate(caller: &Caller, policy: &Policy) -> Result<Answer, Errno> {
    let [address, length, ..] = caller.call().1;
    let name = Some(caller.name(address)?).filter(|it| it != "").ok_or(Errno::NOENT)?;
    let file = caller.find(libc::AT_FDCWD as u64, &name, true)?;
    if !policy.may_write(&fs::read_link(path_to(&file)).map_err(errno)?) {
        return Err(Errno::ACCESS);
    }
    let path = std::ffi::CString::new(path_to(&file).into_os_string().into_vec());
    // SAFETY: the kernel only reads the path, which outlives the call.
    match unsafe { libc::truncate(path.map_err(|_| Errno::INVAL)?.as_ptr(), length as _) } {
        0 => Ok(Answer::Done),
        _ => Err(errno(std::io::Error::last_os_error())),
    }
}
