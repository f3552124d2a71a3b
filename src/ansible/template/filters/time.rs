//! Dates and times: the commonly used part of Python's `datetime` and `timedelta`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use minijinja::value::{Object, ObjectRepr};
use minijinja::{ErrorKind, State, Value};

use super::Table;
use super::numbers::read_float;
use crate::ansible::template::args::Args;
use crate::ansible::template::budget;
use crate::ansible::template::value::{R, expected, invalid, ok, string};

pub(crate) const FILTERS: Table = &[
    ("strftime", |pattern, args| {
        let [seconds, is_utc] = args.bind(["second", "utc"])?;
        let moment = match seconds.given() {
            Some(seconds) => {
                let seconds = read_float(seconds)?.ok_or_else(|| expected("seconds", seconds))?;
                Timestamp::from_second(seconds.floor() as i64).map_err(invalid)?
            }
            None => Timestamp::now(),
        };
        format(string(pattern)?, &moment.to_zoned(zone(is_utc.flag())))
    }),
    ("to_datetime", |text, args| {
        let [pattern] = args.bind(["format"])?;
        let parsed = strtime::parse(pattern.text_or("%Y-%m-%d %H:%M:%S")?, string(text)?)
            .map_err(invalid)?;
        let moment = parsed.to_datetime().map_err(invalid)?;
        Ok(Value::from_object(Moment(moment)))
    }),
];

fn zone(is_utc: bool) -> TimeZone {
    if is_utc {
        TimeZone::UTC
    } else {
        TimeZone::system()
    }
}

fn format(pattern: &str, moment: impl Into<strtime::BrokenDownTime>) -> R {
    budget::spend_text(pattern.len() * 64)?;
    // Python's `%f` is always microseconds, and its `%c` is the C locale's.
    let parts = pattern.split("%%").map(|part| {
        part.replace("%f", "%6f")
            .replace("%c", "%a %b %e %H:%M:%S %Y")
    });
    ok(strtime::format(parts.collect::<Vec<_>>().join("%%"), moment).map_err(invalid)?)
}

pub(crate) fn local(time: SystemTime) -> Option<Value> {
    let moment = zone(false).to_datetime(time.try_into().ok()?);
    Some(Value::from_object(Moment(moment)))
}

pub(crate) fn now(args: Args) -> R {
    let [is_utc, pattern] = args.bind(["utc", "fmt"])?;
    let moment = Timestamp::now().to_zoned(zone(is_utc.flag()));
    match pattern.maybe_text()? {
        Some(pattern) => format(&pattern, &moment),
        None => Ok(Value::from_object(Moment(moment.datetime()))),
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Moment(DateTime);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Interval(SignedDuration);

pub(crate) fn arithmetic(operator: &str, a: &Value, b: &Value) -> Option<Value> {
    let Moment(start) = a.downcast_object_ref()?;
    if let (Some(Moment(other)), "-") = (b.downcast_object_ref(), operator) {
        return Some(Value::from_object(Interval(start.duration_since(*other))));
    }
    let Interval(length) = b.downcast_object_ref()?;
    let end = if operator == "+" {
        start.checked_add(*length)
    } else {
        start.checked_sub(*length)
    };
    Some(Value::from_object(Moment(end.ok()?)))
}

pub(crate) fn order(a: &Value, b: &Value) -> Option<Ordering> {
    fn order_as<T: Ord + 'static>(a: &Value, b: &Value) -> Option<Ordering> {
        Some(a.downcast_object_ref::<T>()?.cmp(b.downcast_object_ref()?))
    }
    order_as::<Moment>(a, b).or_else(|| order_as::<Interval>(a, b))
}

impl Moment {
    fn written(&self, separator: char) -> String {
        let whole = format!(
            "{}{separator}{}",
            self.0.date(),
            self.0.strftime("%H:%M:%S")
        );
        match self.0.subsec_nanosecond() / 1000 {
            0 => whole,
            micros => format!("{whole}.{micros:06}"),
        }
    }
}

impl Object for Moment {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            "year" => self.0.year().into(),
            "month" => self.0.month().into(),
            "day" => self.0.day().into(),
            "hour" => self.0.hour().into(),
            "minute" => self.0.minute().into(),
            "second" => self.0.second().into(),
            "microsecond" => (self.0.subsec_nanosecond() / 1000).into(),
            _ => return None,
        })
    }

    fn call_method(self: &Arc<Self>, _: &mut State<'_, '_>, name: &str, args: &[Value]) -> R {
        let zoned = || self.0.to_zoned(zone(false)).map_err(invalid);
        match (name, args) {
            ("strftime", [pattern]) => format(string(pattern)?, &zoned()?),
            ("timestamp", []) => ok(zoned()?.timestamp().as_microsecond() as f64 / 1e6),
            ("isoformat", []) => ok(self.written('T')),
            ("date", []) => ok(self.0.date().to_string()),
            ("weekday", []) => ok(self.0.weekday().to_monday_zero_offset()),
            ("isoweekday", []) => ok(self.0.weekday().to_monday_one_offset()),
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written(' '))
    }
}

impl Interval {
    /// Days, and the seconds past them.
    fn parts(&self) -> (i64, i64) {
        let seconds = self.0.as_secs_f64().floor() as i64;
        (seconds.div_euclid(86_400), seconds.rem_euclid(86_400))
    }
}

impl Object for Interval {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str()? {
            "days" => Some(self.parts().0.into()),
            "seconds" => Some(self.parts().1.into()),
            _ => None,
        }
    }

    fn call_method(self: &Arc<Self>, _: &mut State<'_, '_>, name: &str, _: &[Value]) -> R {
        match name {
            "total_seconds" => ok(self.0.as_secs_f64()),
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (days, seconds) = self.parts();
        if days != 0 {
            write!(f, "{days} day{}, ", if days.abs() == 1 { "" } else { "s" })?;
        }
        write!(
            f,
            "{}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        )
    }
}
