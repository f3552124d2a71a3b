//! Ends a search at a deadline. fancy-regex limits its backtracking, but not what it reads between
//! two backtracks, and it cannot be cancelled. It does ask for the text at every step.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Instant;

use fancy_regex::{Input, Regex};

/// The clock is read once the steps so far could have gone through this much text.
const BYTES_PER_CLOCK_READ: usize = 16 << 20;

pub(crate) type Spans = Vec<Option<(usize, usize)>>;

struct Late;

struct Text<'a> {
    text: &'a str,
    deadline: Instant,
    unchecked: Cell<usize>,
}

/// The groups of the first match from `at` on. `None` if the deadline has passed.
pub(crate) fn search(
    regex: &Regex,
    text: &str,
    at: usize,
    deadline: Instant,
) -> Option<fancy_regex::Result<Option<Spans>>> {
    if Instant::now() >= deadline {
        return None;
    }
    let text = Text {
        text,
        deadline,
        unchecked: Cell::new(0),
    };
    let search = || {
        let found = regex.captures_from_pos(&text, at)?;
        Ok(found.map(|groups| (0..groups.len()).map(|n| groups.get(n)).collect()))
    };
    // Each search resets the engine's scratch space, so none sees what an earlier one left.
    match catch_unwind(AssertUnwindSafe(search)) {
        Ok(found) => Some(found),
        Err(cause) if cause.is::<Late>() => None,
        Err(cause) => resume_unwind(cause),
    }
}

impl Input for Text<'_> {
    type Match<'t>
        = (usize, usize)
    where
        Self: 't;

    fn as_bytes(&self) -> &[u8] {
        self.unchecked
            .set(self.unchecked.get() + self.text.len() + 64);
        if self.unchecked.get() > BYTES_PER_CLOCK_READ {
            self.unchecked.set(0);
            if Instant::now() >= self.deadline {
                // Unlike a panic, this runs no hook and prints nothing.
                resume_unwind(Box::new(Late));
            }
        }
        self.text.as_bytes()
    }

    fn len(&self) -> usize {
        self.text.len()
    }

    fn is_char_boundary(&self, at: usize) -> bool {
        self.text.is_char_boundary(at)
    }

    fn is_ascii(&self) -> bool {
        self.as_bytes().is_ascii()
    }

    fn prev_codepoint_ix(&self, at: usize) -> usize {
        Input::prev_codepoint_ix(self.text, at)
    }

    fn make_match(&self, start: usize, end: usize) -> (usize, usize) {
        (start, end)
    }

    fn advance_position(&self, at: usize) -> usize {
        Input::advance_position(self.text, at)
    }
}
