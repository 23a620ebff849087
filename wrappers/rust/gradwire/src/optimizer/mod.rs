use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use crate::ffi::{Handle, NO_STREAM, filled, integer, number, text};
use crate::group::turns;
use crate::list::{Dependent, List};
use crate::{AnyKey, AnyTensor, Element, Group, Hyperparameters, Parameters, Result, Tensor, sys};

mod options;

pub use options::{FiniteCheck, OptimizerBuilder};

/// Updates some or all parameters of a list from their gradients.
///
/// The methods that touch weights take the list that it was made from, and refuse any other.
#[derive(Debug)]
pub struct Optimizer {
    handle: Dependent<sys::gw_optimizer>,
    stages: Option<Group>,
    sharded: bool,
    /// The view that `state` last lent.
    state: Option<AnyTensor>,
}

/// What a step did.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepReport {
    /// Whether it changed nothing.
    pub skipped: bool,
    /// The first parameter of this list whose gradient was not finite.
    pub non_finite: Option<AnyKey>,
    /// Unscaled and before clipping, if it was computed.
    pub gradient_norm: Option<f64>,
    /// What to multiply the next loss by.
    pub loss_scale: f64,
    /// Steps since the loss scale last changed.
    pub steps_since_growth: usize,
    /// Skipped steps since the last one applied.
    pub skips_in_a_row: usize,
}

impl Optimizer {
    /// An optimizer with the default options, and no groups yet.
    pub fn new(parameters: &Parameters) -> Result<Self> {
        Self::builder().build(parameters)
    }

    /// An optimizer with clipping, loss scaling, sharding or stages.
    pub fn builder() -> OptimizerBuilder {
        OptimizerBuilder::default()
    }

    /// Adds all parameters under one rule, and returns the group's number. Collective if sharded.
    pub fn add_group(
        &mut self,
        parameters: &Parameters,
        rule: impl Into<Hyperparameters>,
    ) -> Result<usize> {
        self.add_group_of(parameters, rule, parameters.iter().map(|(key, ..)| key))
    }

    /// Like [`Self::add_group`], for some parameters that are in no other group of this optimizer.
    pub fn add_group_of(
        &mut self,
        parameters: &Parameters,
        rule: impl Into<Hyperparameters>,
        keys: impl IntoIterator<Item = impl Into<AnyKey>>,
    ) -> Result<usize> {
        self.list().require_same(&parameters.list)?;
        let (rule, (count, indices)) = (rule.into().to_c(), self.list().indices(keys)?);
        let _turn = self.sharded.then(|| parameters.group().turn()).transpose()?;
        // SAFETY: the list is locked, it is this thread's turn if need be, and weights are only read.
        self.handle.with(|it| unsafe {
            number(|group| sys::gw_optimizer_add_group(it, &rule, count, indices.as_ptr(), group))
        })
    }

    /// A group's rule and hyperparameters.
    pub fn hyperparameters(&self, group: usize) -> Result<Hyperparameters> {
        let group = integer(group, "group")?;
        // SAFETY: the list is locked, and the struct is the header's.
        self.handle.with(|it| unsafe {
            Hyperparameters::from_c(&filled(|rule, _| sys::gw_optimizer_get_rule(it, group, rule))?)
        })
    }

    /// Changes a group's hyperparameters, as a learning-rate schedule does.
    pub fn set_hyperparameters(&mut self, group: usize, values: Hyperparameters) -> Result<()> {
        let (group, rule) = (integer(group, "group")?, values.to_c());
        // SAFETY: the list is locked.
        self.handle.call(|it| unsafe { sys::gw_optimizer_set_rule(it, group, &rule) })
    }

    /// Unscales, checks, clips and updates. All ranks apply the step or all skip it. Collective.
    pub fn step(&mut self, parameters: &mut Parameters) -> Result<StepReport> {
        self.list().require_same(&parameters.list)?;
        parameters.require_attached()?;
        let _turns = turns(self.stages.iter().chain([&self.list().group]))?;
        // SAFETY: the list is locked, it is this thread's turn, and neither the weights nor the
        // reducer's buffers are borrowed.
        let step = |it| unsafe { sys::gw_optimizer_step(it, NO_STREAM, ptr::null_mut()) };
        self.handle.change(step).inspect_err(|error| {
            if self.sharded && error.interrupted_work() {
                parameters.abandon_shared_weights(error);
            }
        })?;
        self.report()
    }

    /// The last step; before the first, the loss scale.
    pub fn report(&self) -> Result<StepReport> {
        // SAFETY: the list is locked, and the struct is the header's.
        let read = |it: *mut _| unsafe { filled(|raw, _| sys::gw_optimizer_report(it, raw)) };
        let raw = self.handle.with(read)?;
        let (skipped, list) = (raw.skipped != 0, self.list().id);
        Ok(StepReport {
            skipped,
            non_finite: raw.non_finite.try_into().ok().map(|index| AnyKey { list, index }),
            gradient_norm: Some(raw.gradient_norm).filter(|norm| skipped || !norm.is_nan()),
            loss_scale: raw.loss_scale,
            steps_since_growth: raw.steps_since_growth as usize,
            skips_in_a_row: raw.skips_in_a_row as usize,
        })
    }

    /// Restores the loss scale and its counters.
    pub fn set_loss_scale(
        &mut self,
        loss_scale: f64,
        steps_since_growth: usize,
        skips_in_a_row: usize,
    ) -> Result<()> {
        let steps = integer(steps_since_growth, "steps_since_growth")?;
        let skips = integer(skips_in_a_row, "skips_in_a_row")?;
        // SAFETY: the list is locked.
        let set = |it| unsafe { sys::gw_optimizer_set_loss_scale(it, loss_scale, steps, skips) };
        self.handle.call(set)
    }

    /// A parameter's state, by torch's name for it, or "master". If sharded, this rank's slice.
    /// `T` is `f64` for `f64` weights, else `f32`. [8-bit state](Self::state_bits) is all in one
    /// array of `i32`, "packed".
    pub fn state<T: Element>(
        &mut self,
        parameters: &Parameters,
        key: impl Into<AnyKey>,
        name: &str,
    ) -> Result<&mut [T]> {
        self.list().require_same(&parameters.list)?;
        let (index, name) = (self.index(key)?, text(name, "name")?);
        // SAFETY: the list is locked, and weights are only read.
        let state = AnyTensor::describe(self.handle.with(|it| unsafe {
            Handle::new(|state| sys::gw_optimizer_state(it, index, name.as_ptr(), state))
        })?)?;
        state.require::<T>(false)?;
        // SAFETY: it holds `T`, and whatever else uses it needs this optimizer.
        Ok(unsafe { &mut *self.state.insert(state).values() })
    }

    /// A copy of what [`Self::state`] lends, or would lend if it had 32 bits.
    pub fn get_state<T: Element>(
        &self,
        parameters: &Parameters,
        key: impl Into<AnyKey>,
        name: &str,
    ) -> Result<Tensor<T>> {
        self.list().require_same(&parameters.list)?;
        let (index, name) = (self.index(key)?, text(name, "name")?);
        // SAFETY: the list is locked, weights are only read, and nothing else has the copy.
        let values = self.handle.with(|it| unsafe {
            Handle::new(|values| sys::gw_optimizer_get_state(it, index, name.as_ptr(), values))
        })?;
        AnyTensor::describe(values)?.try_into()
    }

    /// Sets state from values with the type and shape that [`Self::get_state`] gives.
    pub fn set_state<T: Element>(
        &mut self,
        parameters: &Parameters,
        key: impl Into<AnyKey>,
        name: &str,
        values: &Tensor<T>,
    ) -> Result<()> {
        self.list().require_same(&parameters.list)?;
        let (index, name) = (self.index(key)?, text(name, "name")?);
        // SAFETY: the list is locked, no state is lent, and the values are only read, in the call.
        self.handle.call(|it| unsafe {
            sys::gw_optimizer_set_state(it, index, name.as_ptr(), values.as_raw())
        })
    }

    /// How many bits a parameter's state has for each number: 8, 32 or 64.
    pub fn state_bits(&self, key: impl Into<AnyKey>) -> Result<usize> {
        let index = self.index(key)?;
        // SAFETY: the list is locked.
        self.handle
            .with(|it| unsafe { number(|bits| sys::gw_optimizer_state_bits(it, index, bits)) })
    }

    /// Which of a parameter's elements this rank keeps [state](Self::state) for.
    pub fn slice(&self, key: impl Into<AnyKey>) -> Result<Range<usize>> {
        let (index, mut begin, mut end) = (self.index(key)?, 0, 0);
        // SAFETY: the list is locked.
        let read = |it: *mut _| unsafe { sys::gw_optimizer_slice(it, index, &mut begin, &mut end) };
        self.handle.call(read)?;
        Ok(begin as usize..end as usize)
    }

    /// How many steps have updated a parameter.
    pub fn steps(&self, key: impl Into<AnyKey>) -> Result<u64> {
        let (index, mut steps) = (self.index(key)?, 0);
        // SAFETY: the list is locked.
        self.handle.call(|it| unsafe { sys::gw_optimizer_get_steps(it, index, &mut steps) })?;
        Ok(steps as u64)
    }

    /// Restores a parameter's step count.
    pub fn set_steps(&mut self, key: impl Into<AnyKey>, steps: u64) -> Result<()> {
        let (index, steps) = (self.index(key)?, integer(steps, "steps")?);
        // SAFETY: the list is locked.
        self.handle.call(|it| unsafe { sys::gw_optimizer_set_steps(it, index, steps) })
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_optimizer {
        self.handle.raw()
    }

    pub(crate) fn list(&self) -> &Arc<List> {
        &self.handle.lists()[0]
    }

    fn index(&self, key: impl Into<AnyKey>) -> Result<i32> {
        self.list().index(key).map(|index| index as i32)
    }
}
