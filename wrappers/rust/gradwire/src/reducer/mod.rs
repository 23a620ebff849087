use std::time::Duration;

use crate::ffi::{Handle, number};
use crate::list::{Dependent, List};
use crate::request::Work;
use crate::{AnyKey, AnyTensor, DType, Error, Parameters, Result, sys};

mod buffers;
mod ending;
mod giving;
mod options;

pub use options::{Divisor, ReducerBuilder};

/// Averages the gradients of a parameter list while the backward pass runs.
///
/// A window is the backward passes that lead to one step: `accumulate` the gradients of the earlier
/// ones, `submit` those of the last, then `finish`. A gradient that a rank leaves out counts as zero
/// there; if all do, the parameter has none.
#[derive(Debug)]
pub struct Reducer {
    handle: Dependent<sys::gw_reducer>,
    entries: Vec<Entry>,
    /// The end of a window that was started, and not yet waited for.
    ending: Option<Work>,
}

#[derive(Debug)]
struct Entry {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    buffer: Option<AnyTensor>,
    /// Whether the library or another rank may be using the buffer. After a failure it stays set.
    in_flight: bool,
}

impl Reducer {
    /// The reducer of the parameters committed so far, but for local ones. Collective.
    pub fn new(parameters: &Parameters) -> Result<Self> {
        Self::builder().build(parameters)
    }

    /// A reducer with other options.
    pub fn builder() -> ReducerBuilder {
        ReducerBuilder::default()
    }

    fn adopt(handle: Handle<sys::gw_reducer>, parameters: &Parameters) -> Self {
        let entries = parameters.iter().map(|(key, name, weights)| Entry {
            name: name.into(),
            dtype: weights.dtype(),
            shape: parameters.shape(key).into(),
            buffer: None,
            in_flight: false,
        });
        let handle = Dependent::new(handle, Some(&parameters.list));
        Self { handle, entries: entries.collect(), ending: None }
    }

    /// How many ranks had data in the last finished window.
    pub fn active(&self) -> Result<usize> {
        self.require_settled()?;
        // SAFETY: the list is locked, and no bucket is running.
        self.handle.with(|it| number(|ranks| unsafe { sys::gw_reducer_active(it, ranks) }))
    }

    /// For each parameter, whether any rank gave it a gradient in the last finished window.
    pub fn used(&self) -> Result<Vec<bool>> {
        self.require_settled()?;
        let (count, mut used) = (self.entries.len() as i32, vec![0; self.entries.len()]);
        // SAFETY: the list is locked, no bucket is running, and the array has that length.
        self.handle.call(|it| unsafe { sys::gw_reducer_used(it, count, used.as_mut_ptr()) })?;
        Ok(used.into_iter().map(|flag| flag != 0).collect())
    }

    /// Forgets what has been accumulated. Refused once a bucket of the window has started.
    pub fn clear(&mut self) -> Result<()> {
        self.require_waited()?;
        // SAFETY: the list is locked.
        self.handle.call(|it| unsafe { sys::gw_reducer_clear(it) })?;
        self.set_in_flight(false);
        Ok(())
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_reducer {
        self.handle.raw()
    }

    fn list(&self) -> &List {
        &self.handle.lists()[0]
    }

    fn index(&self, key: AnyKey) -> Result<usize> {
        match self.list().index(key)? {
            index if index < self.entries.len() => Ok(index),
            index => Err(Error::state(format!(
                "parameter {index} was added after the reducer was made: make a new reducer"
            ))),
        }
    }

    fn set_in_flight(&mut self, in_flight: bool) {
        self.entries.iter_mut().for_each(|entry| entry.in_flight = in_flight);
    }

    fn require_waited(&self) -> Result<()> {
        let Some(ending) = &self.ending else { return Ok(()) };
        ending.wait(Some(Duration::ZERO))?;
        Err(Error::state("the end of the reducer's window has been started: `wait` for it"))
    }

    fn require_settled(&self) -> Result<()> {
        if self.entries.iter().any(|entry| entry.in_flight) {
            return Err(Error::state("the reducer's window has not finished"));
        }
        Ok(())
    }
}
