//! The refusal of what deletes or weakens something, in a run that nobody has confirmed.

use super::event::Failure;

const REFUSED: &str = "refused: there is no terminal to confirm";

pub(crate) fn demand(is_confirmed: bool, what: &str) -> Result<(), Failure> {
    match is_confirmed {
        true => Ok(()),
        false => {
            Err(failure!("{REFUSED} {what}")
                .with_help("check the plan with --check, then add --yes"))
        }
    }
}

pub(crate) fn is_lacking(failure: &Failure) -> bool {
    failure.message.starts_with(REFUSED)
}
