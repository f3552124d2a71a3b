//! What one evaluation may use: work and memory, counted together in bytes, and stack.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::value::{R, invalid};

pub(crate) const ALLOWANCE: usize = 1 << 30;
/// The price of work that cannot be counted. The whole allowance lasts a little over 3 s.
const NANOSECONDS_PER_BYTE: usize = 3;
/// The price of one operation, however small.
const STEP: usize = 128;
const LARGEST_TEXT: usize = 16 << 20;
const LONGEST_LIST: usize = 1_000_000;
const MAX_VALUE_DEPTH: usize = 100;
const MAX_TEMPLATE_DEPTH: usize = 100;

/// How much of the caller's stack is used before work moves to a thread with a large one.
const BORROWED_STACK: usize = 192 << 10;
const OWN_STACK: usize = 128 << 20;
const NOT_EVALUATED: &str = "the template could not be evaluated";

#[derive(Clone, Copy, Default)]
struct Meter {
    spent: usize,
    allowance: usize,
    has_met_limit: bool,
    counted: usize,
    depth: usize,
    stack_start: usize,
    owns_stack: bool,
}

thread_local! {
    static METER: Cell<Meter> = Cell::default();
}

fn update(change: impl FnOnce(&mut Meter)) -> Meter {
    let mut meter = METER.get();
    change(&mut meter);
    METER.set(meter);
    meter
}

/// The error for any of the limits.
pub(crate) fn exceeded(message: impl ToString) -> minijinja::Error {
    update(|meter| meter.has_met_limit = true);
    invalid(message)
}

/// Runs work whose steps cannot be counted, and pays for its time. It is told how much is left.
pub(crate) fn timed<T>(work: impl FnOnce(Duration) -> R<T>) -> R<T> {
    let (meter, began) = (METER.get(), Instant::now());
    let left = meter.allowance.saturating_sub(meter.spent) * NANOSECONDS_PER_BYTE;
    let result = work(Duration::from_nanos(left as u64));
    let took = usize::try_from(began.elapsed().as_nanos()).unwrap_or(usize::MAX);
    let paid = spend(took / NANOSECONDS_PER_BYTE);
    result.and_then(|value| paid.map(|()| value))
}

pub(crate) fn spend(bytes: usize) -> R<()> {
    let meter =
        update(|meter| meter.spent = meter.spent.saturating_add(bytes.saturating_add(STEP)));
    match meter.depth > 0 && meter.spent > meter.allowance {
        true => Err(exceeded(
            "the template does too much work for the limit of one evaluation",
        )),
        false => Ok(()),
    }
}

/// Fails if a text of this length would be too large.
pub(crate) fn text_fits(length: usize) -> R<()> {
    match length > LARGEST_TEXT {
        true => Err(exceeded("the result is larger than 16 MiB")),
        false => Ok(()),
    }
}

pub(crate) fn spend_text(length: usize) -> R<()> {
    text_fits(length)?;
    spend(length)
}

pub(crate) fn spend_items(length: usize) -> R<()> {
    match length > LONGEST_LIST {
        true => Err(exceeded(format!("a list is longer than {LONGEST_LIST}"))),
        false => spend(length * 32),
    }
}

/// One allowance serves all of a template's ranges, so that nested loops end early.
pub(crate) fn count(length: usize) -> R<()> {
    match update(|meter| meter.counted = meter.counted.saturating_add(length)).counted {
        0..=LONGEST_LIST => Ok(()),
        _ => Err(exceeded(format!("ranges count past {LONGEST_LIST} in all"))),
    }
}

/// Pays for a step into a value, and gives the new depth.
pub(crate) fn descend(depth: usize) -> R<usize> {
    match depth < MAX_VALUE_DEPTH {
        true => spend(0).map(|()| depth + 1),
        false => Err(exceeded("the value is too deeply nested")),
    }
}

fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Runs an evaluation on `allowance`, and tells what it spent if it met a limit.
/// A nested evaluation shares the outer allowance, and reports nothing.
pub(crate) fn within<T: Send>(
    allowance: usize,
    work: impl FnOnce() -> R<T> + Send,
) -> (R<T>, Option<usize>) {
    let result = level(allowance, false, work).flatten();
    let meter = METER.get();
    (
        result,
        (meter.depth == 0 && meter.has_met_limit).then_some(meter.spent),
    )
}

/// Runs one level of evaluation. The outermost starts a new allowance.
pub(crate) fn nested<T: Send>(recurses: bool, work: impl FnOnce() -> T + Send) -> R<T> {
    level(ALLOWANCE, recurses, work)
}

fn level<T: Send>(allowance: usize, recurses: bool, work: impl FnOnce() -> T + Send) -> R<T> {
    let mut result = None;
    enter(allowance, recurses, Box::new(|| result = Some(work())))?;
    result.ok_or_else(|| invalid(NOT_EVALUATED))
}

/// Not generic, since what starts a thread is much code to compile for each caller.
fn enter(allowance: usize, recurses: bool, work: Box<dyn FnOnce() + Send + '_>) -> R<()> {
    let outer = update(|meter| {
        if meter.depth == 0 {
            *meter = Meter::default();
            meter.allowance = allowance;
            meter.stack_start = stack_position();
        }
    });
    let used = outer.stack_start.abs_diff(stack_position());
    if outer.depth >= MAX_TEMPLATE_DEPTH || used > OWN_STACK / 2 {
        return Err(exceeded(format!(
            "templates refer more than {MAX_TEMPLATE_DEPTH} deep"
        )));
    }
    let inner = update(|meter| meter.depth += 1);
    let result = if outer.owns_stack || (!recurses && used < BORROWED_STACK) {
        work();
        Ok(())
    } else {
        let moved = move || {
            METER.set(Meter {
                stack_start: stack_position(),
                owns_stack: true,
                ..inner
            });
            work();
            METER.get()
        };
        let joined = std::thread::scope(|threads| {
            let thread = std::thread::Builder::new().stack_size(OWN_STACK);
            let thread = thread.spawn_scoped(threads, moved).map_err(invalid)?;
            thread.join().map_err(|_| invalid(NOT_EVALUATED))
        });
        joined.map(|after| {
            METER.set(Meter {
                stack_start: inner.stack_start,
                owns_stack: false,
                ..after
            });
        })
    };
    update(|meter| meter.depth = outer.depth);
    result
}
