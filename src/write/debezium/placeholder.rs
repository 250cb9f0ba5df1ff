//! What Debezium sends in place of a large value that an update left alone.

use super::json::{self, Json};

const TEXT: &str = "__debezium_unavailable_value";
const STRINGS: [&str; 5] = [
    TEXT,
    // Its bytes in base64 and in hex, the UUID that is made from them, and an hstore.
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
    r#"{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}"#,
];

pub fn is(value: Json) -> bool {
    let is_string = |value: Json| value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).is_some_and(is_text);
    let is_byte = |(item, byte): (&Json, u8)| item.trim_matches('"').parse() == Ok(f64::from(byte));
    match value.as_bytes().first() {
        Some(b'{') => json::members(value).is_ok_and(|members| matches!(&members[..], [(key, _)] if key == TEXT)),
        // An array of numbers has one for each byte.
        Some(b'[') => json::items(value).is_ok_and(|items| match items[..] {
            [only] => is_string(only),
            _ => items.len() == TEXT.len() && items.iter().zip(TEXT.bytes()).all(is_byte),
        }),
        _ => is_string(value),
    }
}

fn is_text(text: &str) -> bool {
    STRINGS.contains(&text)
}
