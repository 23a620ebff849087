use std::time::Duration;

use crate::error::check;
use crate::ffi::Handle;
use crate::{Result, sys};

/// Work that has started, and the memory that it uses.
///
/// Dropping a request neither waits nor cancels: the work goes on, and the memory is freed after it.
#[derive(Debug)]
#[must_use = "only `wait` tells whether the work succeeded"]
pub struct Request<T = ()> {
    work: Work,
    held: T,
    /// Brings `held` up to date once the work has succeeded.
    complete: fn(&mut T) -> Result<()>,
}

impl<T> Request<T> {
    pub(crate) fn new(work: Work, held: T) -> Self {
        Self { work, held, complete: |_| Ok(()) }
    }

    pub(crate) fn then(self, complete: fn(&mut T) -> Result<()>) -> Self {
        Self { complete, ..self }
    }

    /// Waits until the work ends, which the context's deadline bounds, and gives its memory back.
    /// If the work failed, the memory's contents are undefined, and it is dropped.
    pub fn wait(mut self) -> Result<T> {
        self.work.wait(None)?;
        (self.complete)(&mut self.held)?;
        Ok(self.held)
    }

    /// Waits up to `timeout`, and says whether the work is done. Then `wait` returns at once.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        self.work.wait(Some(timeout))
    }

    /// Whether the work is done, without waiting.
    pub fn done(&self) -> Result<bool> {
        self.wait_timeout(Duration::ZERO)
    }
}

/// Where a call writes its request. With null there, the call waits instead.
pub(crate) type RequestOut = *mut *mut sys::gw_request;

/// A request of the library's.
#[derive(Debug)]
pub(crate) struct Work(Handle<sys::gw_request>);

// SAFETY: all that can be done with it is to wait, which is thread safe.
unsafe impl Sync for Work {}

impl Work {
    /// # Safety
    /// When `call` succeeds it must have written a request, and that request must keep alive
    /// whatever the work uses.
    pub unsafe fn start(call: impl FnOnce(RequestOut) -> Result<()>) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        call(&mut raw)?;
        // SAFETY: the caller's promise.
        Ok(Self(unsafe { Handle::adopt(raw) }))
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        let seconds = timeout.map_or(sys::GW_UNTIL_DONE.into(), |timeout| timeout.as_secs_f64());
        // SAFETY: the handle is live, and waiting is thread safe.
        match unsafe { sys::gw_request_wait(self.0.raw(), seconds) } {
            sys::GW_PENDING => Ok(false),
            status => check(status).map(|()| true),
        }
    }
}
