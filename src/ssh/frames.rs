//! Cuts a shell's output at the marks that end each script.
//!
//! A mark is the byte 0x1E, the shell's random nonce, three digits of status and a newline.

use std::io::BufRead;

pub(crate) const LEAD: u8 = 0x1e;
const STATUS_LENGTH: usize = 4;

pub(crate) struct Frames {
    /// The mark up to its status.
    prefix: Vec<u8>,
    pub buffer: Vec<u8>,
}

impl Frames {
    pub(crate) fn new(nonce: &str) -> Self {
        Self {
            prefix: [&[LEAD], nonce.as_bytes()].concat(),
            buffer: Vec::new(),
        }
    }

    /// Moves to `into` whatever cannot belong to a mark, and returns the status once one is whole.
    pub(crate) fn take(&mut self, into: &mut Vec<u8>) -> Option<i32> {
        let mut rest = self.buffer.as_slice();
        let (mut data, mut status) = (self.buffer.len(), None);
        while let Ok(skipped @ 1..) = rest.skip_until(LEAD) {
            let start = self.buffer.len() - rest.len() - skipped.min(1);
            let candidate = self.buffer.get(start..).unwrap_or_default();
            if let Some(after) = candidate.strip_prefix(self.prefix.as_slice()) {
                let digits = after.get(..STATUS_LENGTH).map(String::from_utf8_lossy);
                status = digits.map(|digits| digits.trim().parse().unwrap_or(255));
            } else if !self.prefix.starts_with(candidate) {
                continue;
            }
            data = start;
            break;
        }
        into.extend_from_slice(self.buffer.get(..data).unwrap_or_default());
        let mark = status.map_or(0, |_| self.prefix.len() + STATUS_LENGTH);
        self.buffer.drain(..data + mark);
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn replies_survive_any_packet_size(
            replies in vec((vec(prop::sample::select(b"\x1eab\n\0".to_vec()), 0..20), 0..256), 0..5),
            packet in 1..30usize,
        ) {
            let framed = |(data, status): &(Vec<u8>, i32)| {
                [data, format!("\x1eabc{status:03}\n").as_bytes()].concat()
            };
            let wire: Vec<u8> = replies.iter().flat_map(framed).collect();
            let (mut frames, mut data, mut found) = (Frames::new("abc"), Vec::new(), Vec::new());
            for bytes in wire.chunks(packet) {
                frames.buffer.extend(bytes);
                while let Some(status) = frames.take(&mut data) {
                    found.push((std::mem::take(&mut data), status));
                }
            }
            prop_assert_eq!(found, replies);
        }
    }
}
