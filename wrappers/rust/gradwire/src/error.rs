use std::fmt;

use crate::ffi::{c_enum, string};
use crate::sys;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

c_enum! {
    /// What went wrong, grouped by what the caller should do.
    pub enum ErrorKind {
        /// An argument or setting is wrong: fix the call.
        Argument = GW_ERROR_ARGUMENT,
        /// The call is out of order: fix the sequence.
        State = GW_ERROR_STATE,
        /// Valid, but not something Gradwire does.
        Unsupported = GW_ERROR_UNSUPPORTED,
        /// A back end is missing, or the library is too old.
        Unavailable = GW_ERROR_UNAVAILABLE,
        /// Out of memory.
        Memory = GW_ERROR_MEMORY,
        /// The operating system or a back end refused.
        System = GW_ERROR_SYSTEM,
        /// Ranks disagree: fix the program.
        Mismatch = GW_ERROR_MISMATCH,
        /// The deadline passed while waiting for a rank.
        Timeout = GW_ERROR_TIMEOUT,
        /// A rank that was still needed has died or left.
        Peer = GW_ERROR_PEER,
        /// A rank aborted the group.
        Aborted = GW_ERROR_ABORTED,
        /// Too many steps in a row had gradients that were not finite.
        Diverged = GW_ERROR_DIVERGED,
        /// A checkpoint or a message is damaged, or of a newer format.
        Corrupt = GW_ERROR_CORRUPT,
    }
}

/// A failed call. Its message names the cause.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// What the caller should do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Argument, message)
    }

    pub(crate) fn state(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::State, message)
    }

    pub(crate) fn about_parameter(self, name: &str) -> Self {
        Self::new(self.kind, format!("parameter {name:?}: {self}"))
    }

    /// Whether the work may have been cut short. Ranks that have not yet seen the failure may
    /// then still be writing to shared memory.
    pub(crate) fn interrupted_work(&self) -> bool {
        use ErrorKind::{Argument, Diverged, State, Unavailable, Unsupported};
        !matches!(self.kind, Argument | State | Unsupported | Unavailable | Diverged)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// Readable, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {}

/// Call it straight after the function that gave `status`: the next one replaces the message.
pub(crate) fn check(status: sys::gw_status) -> Result<()> {
    if status == sys::GW_OK {
        return Ok(());
    }
    // SAFETY: the message is valid until this thread's next call.
    let message = unsafe { string(sys::gw_last_error()) };
    Err(Error::new(ErrorKind::from_code(status).unwrap_or(ErrorKind::System), message))
}
