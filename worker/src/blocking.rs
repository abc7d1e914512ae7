//! Running blocking work off the async threads.

use std::any::Any;
use std::pin::Pin;

use tokio::task::{JoinError, JoinHandle};

type Outcome = Box<dyn Any + Send>;

/// As tokio's, which is compiled anew for each closure, and so makes the program larger.
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, JoinError>> + Send + Unpin + 'static {
    let mut task = start(Box::new(move || Box::new(work())));
    let unbox = |outcome: Outcome| *outcome.downcast().expect("what `work` returned");
    std::future::poll_fn(move |context| Pin::new(&mut task).poll(context).map_ok(unbox))
}

fn start(work: Box<dyn FnOnce() -> Outcome + Send>) -> JoinHandle<Outcome> {
    tokio::task::spawn_blocking(work)
}
