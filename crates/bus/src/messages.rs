//! The shape of subjects and messages.

use std::fmt::Write;

pub(crate) const ROOT: &str = "countersign";

/// `countersign.` and the tokens. Each stays one token, and no wildcard, whatever it holds: a dot becomes `%2E`.
pub fn subject(tokens: &[&str]) -> String {
    let mut subject = ROOT.to_owned();
    for token in tokens {
        subject.push('.');
        for byte in token.bytes() {
            match byte {
                b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-' => subject.push(byte.into()),
                _ => _ = write!(subject, "%{byte:02X}"),
            }
        }
    }
    subject
}

/// Joins JSON values into arrays of at most `room` bytes, each with its number of values. A longer value stands alone.
pub fn pack(values: impl IntoIterator<Item = impl AsRef<[u8]>>, room: usize) -> Vec<(Vec<u8>, usize)> {
    let mut arrays: Vec<(Vec<u8>, usize)> = Vec::new();
    for value in values {
        let value = value.as_ref();
        match arrays.last_mut().filter(|(array, _)| array.len() + value.len() < room) {
            Some((array, count)) => {
                array.pop();
                [b",", value, b"]"].into_iter().for_each(|part| array.extend_from_slice(part));
                *count += 1;
            }
            None => arrays.push(([b"[", value, b"]"].concat(), 1)),
        }
    }
    arrays
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_add_a_token_or_a_wildcard() {
        assert_eq!(subject(&["runs", "a.b", "c_d-1", "%2E *>"]), "countersign.runs.a%2Eb.c_d-1.%252E%20%2A%3E");
    }

    #[test]
    fn arrays_are_filled_to_the_byte_and_keep_their_order() {
        let arrays = pack(["1", "22", "3", "4444444", "5", "666"], 6);
        let arrays: Vec<_> = arrays.iter().map(|(array, count)| (str::from_utf8(array).unwrap(), *count)).collect();
        assert_eq!(arrays, [("[1,22]", 2), ("[3]", 1), ("[4444444]", 1), ("[5]", 1), ("[666]", 1)]);
    }
}
