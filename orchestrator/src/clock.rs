//! The time that events are stamped with.

use deepcode_run::Millis;

pub(crate) fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}
