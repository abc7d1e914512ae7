//! Messages for an agent that is at work.

use std::sync::Arc;

use deepcode_types::MailId;
use tokio::sync::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mail {
    pub id: MailId,
    pub text: String,
    /// Whether it is worth a step of its own. Otherwise it only joins one that happens anyway.
    pub wakes: bool,
}

/// The mail for one turn. The default one stays empty, and clones share their messages.
#[derive(Clone, Debug, Default)]
pub struct Inbox(Option<Arc<Mutex<UnboundedReceiver<Mail>>>>);

impl Inbox {
    pub fn channel() -> (UnboundedSender<Mail>, Self) {
        let (sender, receiver) = unbounded_channel();
        (sender, Self(Some(Arc::new(Mutex::new(receiver)))))
    }

    /// The next message. It never resolves once no more can come. Cancel-safe.
    pub async fn next(&self) -> Mail {
        if let Some(receiver) = &self.0
            && let Some(mail) = receiver.lock().await.recv().await
        {
            return mail;
        }
        std::future::pending().await
    }

    /// The next message, if one is waiting.
    pub fn try_next(&self) -> Option<Mail> {
        self.0.as_ref()?.try_lock().ok()?.try_recv().ok()
    }
}
