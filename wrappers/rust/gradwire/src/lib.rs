//! The work between the backward pass and the next forward pass in distributed training.
//!
//! ```
//! use gradwire::{Context, Gradient, Optimizer, Parameters, Reducer, Rule, Tensor};
//!
//! let context = Context::new()?; // a lone process is a job of one rank
//! let mut parameters = Parameters::new(context.world())?;
//! let bias = parameters.add("bias", Tensor::from_vec(vec![1.0f32, 2.0], &[2])?)?;
//! parameters.commit()?;
//! let mut reducer = Reducer::new(&parameters)?;
//! let mut optimizer = Optimizer::new(&parameters)?;
//! optimizer.add_group(&parameters, Rule::Sgd.defaults().learning_rate(0.5))?;
//!
//! reducer.submit([Gradient::dense(bias, &[2.0, -2.0])])?;
//! reducer.finish()?;
//! optimizer.step(&mut parameters)?;
//! assert_eq!(parameters[bias], [0.0, 3.0]);
//! # Ok::<(), gradwire::Error>(())
//! ```
//!
//! A call that blocks borrows its memory. Work that goes on after the call, which each `start_`
//! method begins, owns its memory until [`Request::wait`] gives it back; a save works from a
//! copy. So nothing depends on a destructor running, and [`std::mem::forget`] can only leak.
//!
//! A method marked "collective" must be called by every rank of the group, in the same order.

mod accumulator;
mod buffer;
mod channel;
mod checkpoint;
mod collectives;
mod context;
mod element;
mod error;
mod ffi;
mod gradient;
mod group;
mod info;
mod joining;
mod key;
mod list;
mod message;
mod optimizer;
mod parameters;
mod reducer;
mod request;
mod rule;
mod schedule;
mod sharding;
mod tensor;

pub use accumulator::Accumulator;
pub use buffer::{Buffer, OwnedBuffer};
pub use channel::{Channel, ChannelBuilder, Receiver, Sender};
pub use checkpoint::{
    Checkpoint, CheckpointReader, CheckpointReaderInfo, ExportOptions, SavedTensor,
    latest_checkpoint,
};
pub use collectives::Reduction;
pub use context::{Context, ContextInfo, Counters};
pub use element::{Bf16, Bool, DType, Element, F16};
pub use error::{Error, ErrorKind, Result};
pub use gradient::Gradient;
pub use gradwire_sys as sys;
pub use group::Group;
pub use info::{Backend, LibraryInfo, Setting, library_info};
pub use joining::{ContextBuilder, Transport};
pub use key::{AnyKey, Key};
pub use message::{Flags, Message};
pub use optimizer::{FiniteCheck, Optimizer, OptimizerBuilder, StepReport};
pub use parameters::{Parameters, Placement};
pub use reducer::{Divisor, Reducer, ReducerBuilder};
pub use request::Request;
pub use rule::{Hyperparameters, Rule};
pub use schedule::{Action, Instruction, Schedule, ScheduleKind};
pub use sharding::{
    Gathered, Id, Lookup, LookupBuilder, Pooling, ShardedTensor, Sharding, ShardingBuilder, Unit,
};
pub use tensor::{AnyTensor, SparseTensor, Tensor};
