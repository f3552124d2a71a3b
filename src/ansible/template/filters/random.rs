//! Random choices. With a seed they are Python's, so that a host keeps the cron minute it had.

use aws_lc_rs::digest;
use minijinja::Value;

use super::Table;
use crate::ansible::template::args::Args;
use crate::ansible::template::functions::range_length;
use crate::ansible::template::value::{R, View, expected, int, invalid, items, list, view};
use crate::ansible::template::{budget, print};

pub(crate) const FILTERS: Table = &[
    ("random", random),
    ("shuffle", |value, args| {
        let [seed] = args.bind(["seed"])?;
        let (mut random, mut all) = (
            Random::new(seed.given().filter(|seed| seed.is_true()))?,
            items(value)?,
        );
        for last in (1..all.len()).rev() {
            all.swap(last, random.below(last as u128 + 1)? as usize);
        }
        Ok(list(all))
    }),
];

fn random(value: &Value, args: Args) -> R {
    let [start, step, seed] = args.bind(["start", "step", "seed"])?;
    let mut random = Random::new(seed.given())?;
    let View::Int(end) = view(value)? else {
        return random.choose(&items(value)?).cloned();
    };
    let (start, step) = (
        start.int_or(0)?,
        Some(step.int_or(1)?).filter(|step| *step != 0).unwrap_or(1),
    );
    let index = random.below(range_length(start, end, step)?.unsigned_abs())?;
    Ok(int(start + step * index as i128))
}

const WORDS: usize = 624;

pub(crate) enum Random {
    System,
    /// A Mersenne Twister's last words, the oldest first.
    Seeded(std::collections::VecDeque<u32>),
}

impl Random {
    pub(crate) fn new(seed: Option<&Value>) -> R<Self> {
        let Some(seed) = seed else {
            return Ok(Self::System);
        };
        budget::spend(8192)?;
        let mut bytes = match view(seed)? {
            View::Text(_) => {
                let text = print::text(seed)?.into_bytes();
                [&text, digest::digest(&digest::SHA512, &text).as_ref()].concat()
            }
            other => other
                .int()
                .ok_or_else(|| expected("text or a whole number as a seed", seed))?
                .unsigned_abs()
                .to_be_bytes()
                .into(),
        };
        bytes.reverse();
        let mut key: Vec<u32> = bytes.chunks(4).map(little_endian).collect();
        while key.len() > 1 && key.last() == Some(&0) {
            key.pop();
        }
        Ok(Self::Seeded(seeded(&key).into()))
    }

    fn word(&mut self) -> R<u32> {
        let Self::Seeded(state) = self else {
            let mut bytes = [0; 4];
            aws_lc_rs::rand::fill(&mut bytes)
                .map_err(|_| invalid("the system gives no random numbers"))?;
            return Ok(u32::from_le_bytes(bytes));
        };
        let joined = state[0] & 0x8000_0000 | state[1] & 0x7fff_ffff;
        let mut word = state[397] ^ (joined >> 1) ^ ((joined & 1) * 0x9908_b0df);
        state.pop_front();
        state.push_back(word);
        word ^= word >> 11;
        word ^= (word << 7) & 0x9d2c_5680;
        word ^= (word << 15) & 0xefc6_0000;
        Ok(word ^ (word >> 18))
    }

    fn below(&mut self, bound: u128) -> R<u128> {
        let bits = bound
            .checked_ilog2()
            .ok_or_else(|| invalid("there is nothing to choose from"))?
            + 1;
        loop {
            let mut drawn = 0;
            for done in (0..bits).step_by(32) {
                drawn |= u128::from(self.word()? >> 32_u32.saturating_sub(bits - done)) << done;
            }
            if drawn < bound {
                return Ok(drawn);
            }
        }
    }

    pub(crate) fn choose<'a, T>(&mut self, all: &'a [T]) -> R<&'a T> {
        let chosen = all.get(self.below(all.len() as u128)? as usize);
        chosen.ok_or_else(|| invalid("there is nothing to choose from"))
    }

    pub(crate) fn text(&mut self, alphabet: &str, length: usize) -> R<String> {
        budget::spend_items(length)?;
        let alphabet: Vec<char> = alphabet.chars().collect();
        (0..length)
            .map(|_| self.choose(&alphabet).copied())
            .collect()
    }
}

/// The number in up to four bytes.
pub(super) fn little_endian(bytes: &[u8]) -> u32 {
    bytes
        .iter()
        .rfold(0, |word, byte| word << 8 | u32::from(*byte))
}

fn seeded(key: &[u32]) -> [u32; WORDS] {
    let spread = |word: u32, factor: u32| (word ^ (word >> 30)).wrapping_mul(factor);
    let mut state = [19_650_218_u32; WORDS];
    for at in 1..WORDS {
        state[at] = spread(state[at - 1], 1_812_433_253).wrapping_add(at as u32);
    }
    let mut at = 1;
    let mut stir = |factor: u32, added: &dyn Fn(u32) -> u32| {
        state[at] = (state[at] ^ spread(state[at - 1], factor)).wrapping_add(added(at as u32));
        at += 1;
        if at == WORDS {
            (state[0], at) = (state[WORDS - 1], 1);
        }
    };
    for (word, index) in key.iter().zip(0..).cycle().take(key.len().max(WORDS)) {
        stir(1_664_525, &|_| word.wrapping_add(index));
    }
    for _ in 1..WORDS {
        stir(1_566_083_941, &u32::wrapping_neg);
    }
    state[0] = 0x8000_0000;
    state
}
