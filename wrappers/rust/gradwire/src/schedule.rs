use std::ops::Deref;
use std::slice;

use crate::ffi::{Handle, c_enum, filled, integer, number, unknown};
use crate::{Result, sys};

c_enum! {
    /// The order in which a pipeline's ranks work through the micro-batches.
    pub enum ScheduleKind {
        /// All forward passes, then all backward passes.
        GPipe = GW_SCHEDULE_GPIPE,
        /// One of each in turn (1F1B), which bounds live activations.
        OneFOneB = GW_SCHEDULE_1F1B,
        /// 1F1B with several stages on each rank.
        Interleaved = GW_SCHEDULE_INTERLEAVED,
        /// 1F1B with weight gradients put off to fill idle time.
        ZeroBubble = GW_SCHEDULE_ZERO_BUBBLE,
        /// No backward pass.
        Forward = GW_SCHEDULE_FORWARD,
    }
}

c_enum! {
    /// What an instruction asks for. Sends and receives are only started; computing waits for them.
    pub enum Action {
        /// From the previous stage.
        ReceiveActivations = GW_RECEIVE_ACTIVATIONS,
        /// The stage's forward pass.
        Forward = GW_FORWARD,
        /// To the next stage.
        SendActivations = GW_SEND_ACTIVATIONS,
        /// From the next stage.
        ReceiveGradients = GW_RECEIVE_GRADIENTS,
        /// The gradients of the stage's inputs and weights.
        Backward = GW_BACKWARD,
        /// Those of its inputs only.
        BackwardInputs = GW_BACKWARD_INPUTS,
        /// Those of its weights only.
        BackwardWeights = GW_BACKWARD_WEIGHTS,
        /// To the previous stage.
        SendGradients = GW_SEND_GRADIENTS,
    }
}

/// One thing for a rank of a pipeline to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instruction {
    /// What to do.
    pub action: Action,
    /// For which of this rank's stages.
    pub stage: usize,
    /// On which micro-batch.
    pub microbatch: usize,
    /// The rank at the other end of a send or receive.
    pub peer: Option<usize>,
}

/// What one rank of a pipeline does in a step. It derefs to the slice of its instructions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule(Vec<Instruction>);

impl Schedule {
    /// The instructions of rank `rank`, where each rank runs one stage.
    pub fn new(kind: ScheduleKind, rank: usize, ranks: usize, microbatches: usize) -> Result<Self> {
        Self::with_stages(kind, rank, ranks, microbatches, ranks)
    }

    /// Likewise, where stage s runs on rank s modulo `ranks`. Only an interleaved or forward
    /// schedule takes more stages than ranks.
    pub fn with_stages(
        kind: ScheduleKind,
        rank: usize,
        ranks: usize,
        microbatches: usize,
        stages: usize,
    ) -> Result<Self> {
        let (rank, ranks) = (integer(rank, "rank")?, integer(ranks, "ranks")?);
        let (stages, batches) =
            (integer(stages, "stages")?, integer(microbatches, "microbatches")?);
        // SAFETY: the call is thread safe.
        let handle = unsafe {
            Handle::new(|it| sys::gw_schedule_create(kind as i32, rank, ranks, stages, batches, it))
        }?;
        // SAFETY: likewise.
        let count = number(|count| unsafe { sys::gw_schedule_count(handle.raw(), count) })?;
        (0..count as i32).map(|index| instruction(&handle, index)).collect::<Result<_>>().map(Self)
    }
}

fn instruction(schedule: &Handle<sys::gw_schedule>, index: i32) -> Result<Instruction> {
    // SAFETY: the call is thread safe, and the struct is the header's.
    let raw = unsafe { filled(|raw, _| sys::gw_schedule_get(schedule.raw(), index, raw)) }?;
    Ok(Instruction {
        action: Action::from_code(raw.action).ok_or_else(|| unknown("action", raw.action))?,
        stage: raw.stage as usize,
        microbatch: raw.microbatch as usize,
        peer: raw.peer.try_into().ok(),
    })
}

impl Deref for Schedule {
    type Target = [Instruction];

    fn deref(&self) -> &[Instruction] {
        &self.0
    }
}

impl<'a> IntoIterator for &'a Schedule {
    type Item = &'a Instruction;
    type IntoIter = slice::Iter<'a, Instruction>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
