//! Ending a window.

use std::ptr;
use std::time::Duration;

use crate::ffi::NO_STREAM;
use crate::request::{RequestOut, Work};
use crate::{Reducer, Result, sys};

type End = unsafe extern "C" fn(*mut sys::gw_reducer, sys::gw_stream, RequestOut) -> sys::gw_status;

impl Reducer {
    /// Ends the window. Then the list's gradients are the averages. Collective.
    pub fn finish(&mut self) -> Result<()> {
        self.end(sys::gw_reducer_finish, ptr::null_mut())
    }

    /// Stands in for a window on a rank that has run out of data. While [`Self::active`] is then
    /// more than 0, step the optimizers and join again. Collective.
    pub fn join(&mut self) -> Result<()> {
        self.end(sys::gw_reducer_join, ptr::null_mut())
    }

    /// Starts [`Self::finish`]. Until [`Self::wait`] has seen it end, other calls are refused, and
    /// dropping the reducer aborts the list's group.
    pub fn start_finish(&mut self) -> Result<()> {
        self.start(sys::gw_reducer_finish)
    }

    /// Starts [`Self::join`], as [`Self::start_finish`] does.
    pub fn start_join(&mut self) -> Result<()> {
        self.start(sys::gw_reducer_join)
    }

    fn start(&mut self, call: End) -> Result<()> {
        // SAFETY: the library keeps the buffers alive, and they are marked as in flight.
        self.ending = Some(unsafe { Work::start(|request| self.end(call, request)) }?);
        Ok(())
    }

    fn end(&mut self, call: End, request: RequestOut) -> Result<()> {
        self.require_waited()?;
        // SAFETY: the list is locked, and no buffer is borrowed.
        let outcome = self.handle.call(|it| unsafe { call(it, NO_STREAM, request) });
        match &outcome {
            Ok(()) => self.set_in_flight(!request.is_null()),
            Err(error) if error.interrupted_work() => self.set_in_flight(true),
            Err(_) => {}
        }
        outcome
    }

    /// Waits for the end of a window that was started, for up to `timeout` if there is one, and
    /// says whether it is done.
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<bool> {
        let Some(ending) = &self.ending else { return Ok(true) };
        if !ending.wait(timeout)? {
            return Ok(false);
        }
        self.ending = None;
        self.set_in_flight(false);
        Ok(true)
    }
}

impl Drop for Reducer {
    /// Unfinished work would keep the library's reducer, and release it later without the lock.
    fn drop(&mut self) {
        let Some(ending) = self.ending.take() else { return };
        if ending.wait(Some(Duration::ZERO)) == Ok(false) {
            let _ = self.list().group.abort("its reducer was dropped in the middle of a window");
            let _ = ending.wait(None);
        }
    }
}
