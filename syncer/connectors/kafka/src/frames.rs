//! Messages on their way to a topic, one after another in one buffer.

use redoflow_events::Message;

/// In place of a length.
const ABSENT: u32 = u32::MAX;

/// Each message is five fields, and each field its length and its bytes.
#[derive(Default)]
pub struct Frames(pub Vec<u8>);

impl Frames {
    pub fn push(&mut self, topic: &str, message: Message<'_>) {
        let (name, header) = message.header.unzip();
        let name = name.map(str::as_bytes);
        for field in [
            Some(topic.as_bytes()),
            message.key,
            message.value,
            name,
            header,
        ] {
            let length = field.map_or(ABSENT, |bytes| bytes.len() as u32);
            self.0.extend_from_slice(&length.to_be_bytes());
            self.0.extend_from_slice(field.unwrap_or_default());
        }
    }

    /// Each with its topic.
    pub fn messages(&self) -> impl Iterator<Item = (&str, Message<'_>)> {
        let mut rest = self.0.as_slice();
        let mut field = move || {
            let (length, after) = rest.split_first_chunk()?;
            let length = Some(u32::from_be_bytes(*length)).filter(|length| *length != ABSENT);
            let (bytes, after) = after.split_at_checked(length.unwrap_or(0) as usize)?;
            rest = after;
            Some(length.map(|_| bytes))
        };
        std::iter::from_fn(move || {
            let topic = str::from_utf8(field()??).ok()?;
            let (key, value) = (field()?, field()?);
            let name = field()?.and_then(|name| str::from_utf8(name).ok());
            let header = name.zip(field()?);
            Some((topic, Message { key, value, header }))
        })
    }
}
