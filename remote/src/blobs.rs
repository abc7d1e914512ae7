//! Messages that are too large for a stream, in the object store.

use std::fs::File;
use std::io::{Cursor, Seek, SeekFrom};

use async_nats::jetstream::object_store::ObjectStore;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::server::Connection;
use crate::streams::{LARGEST_MESSAGE, Streams};
use crate::{Message, Result};

impl Streams {
    /// Stores the head and then the body.
    pub(crate) async fn put(&self, via: &Connection, name: &str, message: &Message) -> Result<()> {
        let mut head = Cursor::new(&message.head);
        let body: Box<dyn AsyncRead + Send + Unpin> = match &message.body {
            Some(body) => Box::new(from_start(body).map_err(via.failed("get a blob"))?),
            None => Box::new(tokio::io::empty()),
        };
        let (store, mut all) = (self.store(via).await?, (&mut head).chain(body));
        store.put(name, &mut all).await.map(drop).map_err(via.failed("store a blob"))
    }

    /// Reads back what was put with a head of `head` bytes, and deletes it.
    pub(crate) async fn take(&self, via: &Connection, name: &str, head: usize) -> Result<Message> {
        let store = self.store(via).await?;
        let mut blob = store.get(name).await.map_err(via.failed("find a blob"))?;
        let read = async {
            let (mut message, mut chunk) = (Message::default(), vec![0; LARGEST_MESSAGE]);
            let mut body = tokio::fs::File::from_std(tempfile::tempfile()?);
            while let count @ 1.. = timeout(via.lease, blob.read(&mut chunk)).await?? {
                let (of_head, of_body) =
                    chunk[..count].split_at(count.min(head - message.head.len()));
                message.head.extend(of_head);
                body.write_all(of_body).await?;
            }
            body.flush().await?;
            let mut body = body.into_std().await;
            if body.stream_position()? > 0 {
                body.rewind()?;
                message.body = Some(body);
            }
            std::io::Result::Ok(message)
        };
        let message = read.await.map_err(via.failed("send a blob"))?;
        // Deleting it would leave a marker, and those would fill the stream.
        if let Ok(stream) = via.jetstream.get_stream_no_info(self.of_blobs()).await {
            for part in [format!("C.{}", blob.info.nuid), format!("M.{}", URL_SAFE.encode(name))] {
                stream.purge().filter(format!("$O.{}.{part}", self.name())).await.ok();
            }
        }
        Ok(message)
    }

    async fn store(&self, via: &Connection) -> Result<ObjectStore> {
        via.jetstream
            .get_object_store(self.name())
            .await
            .map_err(via.failed("open the object store"))
    }
}

fn from_start(file: &File) -> std::io::Result<tokio::fs::File> {
    let mut file = file.try_clone()?;
    file.seek(SeekFrom::Start(0))?;
    Ok(file.into())
}
