use std::ptr;

use crate::ffi::{Handle, c_enum, filled, setters};
use crate::list::Dependent;
use crate::{Group, Optimizer, Parameters, Result, sys};

c_enum! {
    /// Whether a step looks for gradients that are not finite, and is skipped if there are any.
    pub enum FiniteCheck {
        /// With 16-bit gradients, loss scaling or clipping.
        Auto = GW_CHECK_AUTO,
        /// In every step.
        Always = GW_CHECK_ALWAYS,
        /// Refused with a dynamic loss scale.
        Never = GW_CHECK_NEVER,
    }
}

/// What applies to a whole step of an [`Optimizer`]. All ranks must pass the same.
#[derive(Clone, Debug)]
#[must_use]
pub struct OptimizerBuilder {
    raw: sys::gw_optimizer_options,
    stages: Option<Group>,
}

// SAFETY: the one pointer in `raw` stays null.
unsafe impl Send for OptimizerBuilder {}
// SAFETY: likewise.
unsafe impl Sync for OptimizerBuilder {}

impl Default for OptimizerBuilder {
    fn default() -> Self {
        // SAFETY: the call is thread safe, and the struct is the header's.
        let raw = unsafe { filled(|raw, size| sys::gw_optimizer_options_init(raw, size)) };
        Self { raw: raw.expect("the library knows this struct"), stages: None }
    }
}

impl OptimizerBuilder {
    setters! {
        /// Clips all gradients together to this L2 norm.
        max_gradient_norm: f64,
        /// Gradients are divided by this. By default 1.
        loss_scale: f64,
        /// Makes `loss_scale` only the first.
        dynamic_loss_scale: bool,
        /// Of a dynamic loss scale. By default 2.
        growth_factor: f64,
        /// Of a dynamic loss scale, after a skipped step. By default 0.5.
        backoff_factor: f64,
        /// A dynamic loss scale backs off no further than this. By default 1.
        min_loss_scale: f64,
        /// Steps without a skip before a dynamic loss scale grows. By default 2000.
        growth_interval: usize,
        /// By default [`FiniteCheck::Auto`].
        finite_check: FiniteCheck,
        /// This many skips in a row are an error. By default 100; 0 means never.
        max_skips: usize,
        /// Makes each rank keep state for its slice only. No rank then has the whole average of the
        /// optimizer's gradients, and adding a group is collective.
        shard: bool,
    }

    /// Ranks that hold the other parts of the model, and share one norm and one decision to skip.
    pub fn stages(self, stages: &Group) -> Self {
        Self { stages: Some(stages.clone()), ..self }
    }

    /// Makes an optimizer with no groups yet. Several may share a list.
    pub fn build(self, parameters: &Parameters) -> Result<Optimizer> {
        let stages = self.stages.as_ref().map_or(ptr::null_mut(), Group::as_raw);
        let (raw, list) =
            (sys::gw_optimizer_options { stages, ..self.raw }, parameters.list.lock());
        // SAFETY: the list is locked, and of the groups only their members are read.
        let handle = unsafe { Handle::new(|it| sys::gw_optimizer_create(list.raw(), &raw, it)) }?;
        let handle = Dependent::new(handle, Some(&parameters.list));
        Ok(Optimizer { handle, stages: self.stages, sharded: raw.shard != 0, state: None })
    }
}
