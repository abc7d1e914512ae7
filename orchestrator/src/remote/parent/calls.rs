//! Taking in the work that workers bring after its job is over.

use std::thread;
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError, TryRecvError};
use deepcode_merge::{Oid, RefName};
use deepcode_remote::{Link, Received};

use super::{Remote, TICK};
use crate::Result;
use crate::remote::error::unexpected;
use crate::remote::protocol::{self, Down, Question, Reply, Up};
use crate::remote::{RemoteError, lease};

/// Says whether the repository now has that work.
type Keep<'a> = &'a (dyn Fn(&RefName, Oid) -> Result<bool> + Sync);

impl Remote {
    /// Offers `keep` each piece of late work, until `ended` is closed.
    pub fn answer_calls(&self, keep: Keep, ended: &Receiver<()>) {
        thread::scope(|scope| {
            while ended.recv_timeout(2 * TICK) == Err(RecvTimeoutError::Timeout) {
                // A worker that gave up waiting for us leaves a link on which nothing will come.
                for link in self.opened.get().iter().flat_map(|run| run.calls().try_iter()) {
                    scope.spawn(move || {
                        if let Err(error) = self.answer_call(&link, keep, ended) {
                            tracing::info!(%error, "a worker keeps its late work");
                        }
                    });
                }
            }
        });
    }

    fn answer_call(&self, link: &Link, keep: Keep, ended: &Receiver<()>) -> Result<()> {
        let (began, mut has_spoken) = (Instant::now(), false);
        while ended.try_recv() == Err(TryRecvError::Empty)
            && (has_spoken || began.elapsed() < lease())
        {
            let message = match link.receive(TICK) {
                Received::Message(message) => message,
                Received::Nothing => continue,
                Received::Lost(cause) => return Err(RemoteError::LinkLost(cause).into()),
            };
            has_spoken = true;
            for item in protocol::read(message)? {
                match item {
                    (Up::Hello(_), _) => {}
                    (Up::Objects, Some(pack)) => self.repo.unpack_work(pack)?,
                    (Up::Ask(id, Question::Late(name, commit)), _) if keep(&name, commit)? => {
                        protocol::send(link.outbox(), &[Down::Reply(id, Reply::Done)], None);
                        return Ok(());
                    }
                    _ => return Err(unexpected("work that is not this run's")),
                }
            }
        }
        Ok(())
    }
}
