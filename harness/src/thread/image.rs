//! An image in a tool's result.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

/// Anthropic takes 5 MB of base64.
const LARGEST: usize = 5_000_000 / 4 * 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

impl Image {
    /// `None` unless it is of a kind that providers take. They check the type against the bytes.
    pub(crate) fn of(bytes: &[u8]) -> Option<Result<Self, String>> {
        let kind = match bytes {
            [0x89, b'P', b'N', b'G', ..] => "png",
            [0xff, 0xd8, 0xff, ..] => "jpeg",
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
            _ => return None,
        };
        Some(match bytes.len() {
            ..=LARGEST => Ok(Self {
                media_type: format!("image/{kind}"),
                base64: BASE64_STANDARD.encode(bytes),
            }),
            size => Err(format!(
                "This image has {size} bytes, and the most is {LARGEST}. Scale it down first."
            )),
        })
    }

    pub(crate) fn of_base64(text: &str) -> Option<Result<Self, String>> {
        Self::of(&BASE64_STANDARD.decode(text).ok()?)
    }
}
