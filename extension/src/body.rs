//! The one place that knows each format's body.

use crate::enqueue::Event;
use crate::json::{Fraction, Raw, ToJson, object};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Stream,
    Standard,
    Fishmem,
    Firemoot,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Format::Stream => "stream",
            Format::Standard => "standard",
            Format::Fishmem => "fishmem",
            Format::Firemoot => "firemoot",
        }
    }

    pub fn named(name: &str) -> Self {
        let all = [Format::Stream, Format::Standard, Format::Fishmem, Format::Firemoot];
        all.into_iter().find(|format| format.name() == name).expect("formats are checked when they are set")
    }
}

/// A whole body, and the type as it spells it.
pub struct Body {
    pub kind: String,
    pub content: String,
}

pub struct Payload<'a> {
    /// An event's data or, for chat, Stream's payload.
    pub json: &'a str,
    /// Chat events only: renders the `firemoot` envelope.
    pub envelope: Option<&'a dyn Fn() -> Body>,
}

impl<'a> Payload<'a> {
    pub fn data(json: &'a str) -> Self {
        Payload { json, envelope: None }
    }
}

pub fn render(format: Format, event: &Event<'_>, payload: &Payload<'_>) -> Body {
    let content = match (format, payload.envelope) {
        (Format::Firemoot, Some(envelope)) => return envelope(),
        (Format::Stream, Some(_)) => payload.json.to_owned(),
        _ => object(|body| {
            match format {
                Format::Stream => body.field("type", event.kind).field("created_at", event.at),
                Format::Standard => body.field("type", event.kind).field("timestamp", event.at),
                Format::Firemoot => body.field("type", event.kind),
                Format::Fishmem => body
                    .field("id", &event.id)
                    .field("type", event.kind)
                    .field("created_at", Fraction(event.at, 3))
                    .field("project_id", event.project),
            }
            .field("data", Raw(payload.json));
        })
        .to_json(),
    };
    Body { kind: event.kind.into(), content }
}
