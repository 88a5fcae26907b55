//! Sends messages of any size over xenstore, whose values hold only about 2,000 bytes.
//!
//! Each end writes to one directory under the guest's `data/xptibench`, and watches the other end's
//! directory. The sender writes a JSON message in pieces to its `chunk` key, as `NUMBER MARK TEXT`.
//! After each piece it waits for that number to appear in the receiver's `ack` key. Callers apply
//! the timeouts.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{Store, Watch};

/// This size works with both xenstored and oxenstored, in both directions.
const CHUNK_BYTES: usize = 1500;
/// The limit is enough for a full stdout and stderr in which every byte is escaped.
const MESSAGE_LIMIT: usize = 4 << 20;

const MORE: &str = "+";
const LAST: &str = ".";

#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error("xenstore: {0}")]
    Store(#[from] io::Error),
    #[error("the other end sent a message of over {MESSAGE_LIMIT} bytes")]
    TooLong,
    #[error(
        "the other end sent something that is not a message from this version of xptibench: {0}"
    )]
    Garbled(#[from] serde_json::Error),
}

pub struct Channel {
    store: Store,
    local: String,
    remote: String,
    watch: Watch,
    sent: u64,
    received: u64,
}

impl Channel {
    /// Opens the agent's end of the channel.
    pub async fn to_dom0(store: Store) -> io::Result<Self> {
        Self::open(store, "data/xptibench", "guest", "dom0").await
    }

    /// Opens dom0's end of the channel.
    pub async fn to_guest(store: Store, domid: u16) -> io::Result<Self> {
        let root = format!("/local/domain/{domid}/data/xptibench");
        Self::open(store, &root, "dom0", "guest").await
    }

    async fn open(store: Store, root: &str, local: &str, remote: &str) -> io::Result<Self> {
        let remote = format!("{root}/{remote}");
        Ok(Self {
            watch: store.watch(&remote).await?,
            store,
            local: format!("{root}/{local}"),
            remote,
            sent: 0,
            received: 0,
        })
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), ChannelError> {
        let text = serde_json::to_string(message)?;
        let mut rest = text.as_str();
        while !rest.is_empty() {
            let piece;
            (piece, rest) = split_piece(rest);
            self.sent += 1;
            let number = self.sent.to_string();
            let mark = if rest.is_empty() { LAST } else { MORE };
            self.put("chunk", &format!("{number} {mark} {piece}"))
                .await?;
            self.wait_for("ack", |ack| (ack == number).then_some(()))
                .await?;
        }
        Ok(())
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, ChannelError> {
        let mut text = String::new();
        loop {
            let number = self.received + 1;
            let (piece, last) = self
                .wait_for("chunk", |chunk| read_chunk(chunk, number))
                .await?;
            self.received = number;
            text.push_str(&piece);
            if text.len() > MESSAGE_LIMIT {
                return Err(ChannelError::TooLong);
            }
            self.put("ack", &number.to_string()).await?;
            if last {
                return Ok(serde_json::from_str(&text)?);
            }
        }
    }

    async fn put(&self, key: &str, value: &str) -> io::Result<()> {
        self.store
            .write(&format!("{}/{key}", self.local), value)
            .await
    }

    async fn wait_for<T>(&self, key: &str, take: impl Fn(&str) -> Option<T>) -> io::Result<T> {
        let key = format!("{}/{key}", self.remote);
        loop {
            if let Some(found) = self.store.read(&key).await?.and_then(|value| take(&value)) {
                return Ok(found);
            }
            self.watch.fired().await;
        }
    }
}

fn split_piece(text: &str) -> (&str, &str) {
    (0..=CHUNK_BYTES.min(text.len()))
        .rev()
        .find_map(|at| text.split_at_checked(at))
        .unwrap_or((text, ""))
}

/// If `chunk` has the expected number, returns its text and whether it is the last piece of a
/// message.
fn read_chunk(chunk: &str, number: u64) -> Option<(String, bool)> {
    let (found, rest) = chunk.split_once(' ')?;
    let (mark, piece) = rest.split_once(' ')?;
    (found.parse() == Ok(number)).then(|| (piece.to_owned(), mark == LAST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_end_on_characters_and_fit_a_key() {
        let text = format!("a{}", "€".repeat(2000));
        let (piece, rest) = split_piece(&text);
        assert_eq!(piece.len(), 1498);
        assert_eq!(format!("{piece}{rest}"), text);
        assert_eq!(split_piece("short"), ("short", ""));
    }

    #[test]
    fn only_the_awaited_chunk_is_taken() {
        assert_eq!(read_chunk("7 +  a b", 7), Some((" a b".into(), false)));
        assert_eq!(read_chunk("7 . }", 7), Some(("}".into(), true)));
        assert_eq!(read_chunk("6 . }", 7), None);
        assert_eq!(read_chunk("noise", 7), None);
    }
}
