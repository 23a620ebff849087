//! Fits a curve with a network whose two layers are the two stages of a pipeline:
//!
//!     gradwire run -n 2 cargo run --release --bin pipeline
//!
//! On 4, 6 or more ranks there are several pipelines, which average their gradients.

use std::collections::VecDeque;
use std::f32::consts::PI;

use gradwire::{
    Action, Channel, Context, Flags, Gradient, Group, Key, Message, Optimizer, Parameters, Reducer,
    Reduction, Request, Rule, Schedule, ScheduleKind, Tensor,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const HIDDEN: usize = 16;
const MICROBATCHES: usize = 4;
const EXAMPLES: usize = 8; // in a micro-batch
const STEPS: usize = 500;

/// One of this pipeline's shares of evenly spaced points between -1 and 1.
fn inputs(replicas: &Group, microbatch: usize) -> Vec<f32> {
    let parts = replicas.size() * MICROBATCHES;
    let part = replicas.rank() * MICROBATCHES + microbatch;
    let point = |i| 2.0 * (i * parts + part) as f32 / (EXAMPLES * parts) as f32 - 1.0;
    (0..EXAMPLES).map(point).collect()
}

/// One layer, and the micro-batches that are on their way through it, oldest first.
struct Stage {
    parameters: Parameters,
    weight: Key<f32>,
    bias: Key<f32>,
    reducer: Reducer,
    channel: Channel,
    receives: VecDeque<Request<Message>>,
    sends: Vec<Request>,
    /// The hidden values, from the forward pass until the backward pass.
    activations: VecDeque<Message>,
    replies: VecDeque<Message>,
    loss: f32,
}

impl Stage {
    fn new(pipeline: &Group, replicas: &Group) -> Result<Self> {
        let first = pipeline.rank() == 0;
        let scatter = |count: usize, scale: f32| {
            let values = (0..count).map(|i| (i as f32 * scale).sin() * scale);
            Tensor::from_vec(values.collect(), &[count])
        };
        let mut parameters = Parameters::new(replicas)?;
        let weight = parameters.add("weight", scatter(HIDDEN, if first { 3.0 } else { 0.1 })?)?;
        let bias = parameters.add("bias", scatter(if first { HIDDEN } else { 1 }, 2.0)?)?;
        parameters.commit()?;
        Ok(Self {
            reducer: Reducer::new(&parameters)?,
            channel: Channel::new(pipeline, 1 - pipeline.rank(), "after stage 0")?,
            parameters,
            weight,
            bias,
            receives: VecDeque::new(),
            sends: Vec::new(),
            activations: VecDeque::new(),
            replies: VecDeque::new(),
            loss: 0.0,
        })
    }

    fn received(&mut self) -> Result<Message> {
        Ok(self.receives.pop_front().ok_or("nothing is being received")?.wait()?)
    }

    /// hidden = tanh(weight * input + bias)
    fn first_forward(&mut self, inputs: &[f32]) -> Result<()> {
        let (weight, bias) = (&self.parameters[self.weight], &self.parameters[self.bias]);
        let units = |x: f32| weight.iter().zip(bias).map(move |(w, b)| (w * x + b).tanh());
        let hidden = inputs.iter().copied().flat_map(units).collect();
        let mut message = Message::new()?;
        message.add(Tensor::from_vec(hidden, &[EXAMPLES, HIDDEN])?, Flags::NEEDS_GRADIENT)?;
        self.activations.push_back(message);
        Ok(())
    }

    fn first_backward(&mut self, inputs: &[f32], hidden: &[f32]) -> Result<()> {
        let reply = self.received()?;
        let (mut weight, mut bias) = ([0.0; HIDDEN], [0.0; HIDDEN]);
        for (at, (value, gradient)) in hidden.iter().zip(reply.dense::<f32>(0)?.iter()).enumerate()
        {
            let before_tanh = gradient * (1.0 - value * value);
            weight[at % HIDDEN] += before_tanh * inputs[at / HIDDEN];
            bias[at % HIDDEN] += before_tanh;
        }
        self.accumulate(&weight, &bias)
    }

    /// output = weight . hidden + bias, and the loss is its mean squared distance from the curve.
    fn last_backward(&mut self, inputs: &[f32], message: &Message) -> Result<()> {
        let (weights, offset) = (&self.parameters[self.weight], self.parameters[self.bias][0]);
        let (mut weight, mut bias, mut hidden) = ([0.0; HIDDEN], [0.0], Vec::new());
        let scale = 1.0 / (MICROBATCHES * EXAMPLES) as f32;
        for (x, row) in inputs.iter().zip(message.dense::<f32>(0)?.chunks(HIDDEN)) {
            let output = offset + row.iter().zip(weights).map(|(h, w)| h * w).sum::<f32>();
            let error = output - (PI * x).sin();
            self.loss += error * error * scale;
            let slope = 2.0 * error * scale;
            weight.iter_mut().zip(row).for_each(|(sum, h)| *sum += slope * h);
            bias[0] += slope;
            hidden.extend(weights.iter().map(|w| slope * w));
        }
        let hidden = Tensor::from_vec(hidden, &[EXAMPLES, HIDDEN])?;
        self.replies.push_back(message.reply([Some(hidden.into())])?);
        self.accumulate(&weight, &bias)
    }

    fn accumulate(&mut self, weight: &[f32], bias: &[f32]) -> Result<()> {
        let gradients = [Gradient::dense(self.weight, weight), Gradient::dense(self.bias, bias)];
        Ok(self.reducer.accumulate(gradients)?)
    }

    /// Leaves the averaged gradients in the list. Sends and receives overlap with the passes.
    fn run(&mut self, schedule: &Schedule) -> Result<()> {
        self.loss = 0.0;
        for instruction in schedule {
            let inputs = inputs(self.parameters.group(), instruction.microbatch);
            match (instruction.action, instruction.stage) {
                (Action::ReceiveActivations | Action::ReceiveGradients, _) => {
                    self.receives.push_back(self.channel.start_receive(None)?);
                }
                (Action::Forward, 0) => self.first_forward(&inputs)?,
                (Action::Forward, _) => {
                    let hidden = self.received()?;
                    self.activations.push_back(hidden);
                }
                (Action::SendActivations, _) => {
                    let hidden = self.activations.back().ok_or("there are no activations")?;
                    self.sends.push(self.channel.start_send(hidden)?);
                }
                (Action::Backward, stage) => {
                    let hidden = self.activations.pop_front().ok_or("there are no activations")?;
                    match stage {
                        0 => self.first_backward(&inputs, hidden.dense(0)?)?,
                        _ => self.last_backward(&inputs, &hidden)?,
                    }
                }
                (Action::SendGradients, _) => {
                    let reply = self.replies.pop_front().ok_or("there are no gradients")?;
                    self.sends.push(self.channel.start_send(&reply)?);
                }
                (action, _) => return Err(format!("{action:?} is not part of 1F1B").into()),
            }
        }
        self.sends.drain(..).try_for_each(Request::wait)?;
        Ok(self.reducer.finish()?)
    }
}

fn main() -> Result<()> {
    let context = Context::new()?;
    let (pipeline, replicas) = context.world().grid(2)?;
    let mut stage = Stage::new(&pipeline, &replicas)?;
    let schedule = Schedule::new(ScheduleKind::OneFOneB, pipeline.rank(), 2, MICROBATCHES)?;

    // With `stages`, the norm that is clipped is that of the whole model.
    let mut optimizer =
        Optimizer::builder().max_gradient_norm(1.0).stages(&pipeline).build(&stage.parameters)?;
    optimizer.add_group(&stage.parameters, Rule::Adam.defaults().learning_rate(0.02))?;

    for step in 1..=STEPS {
        stage.run(&schedule)?;
        optimizer.step(&mut stage.parameters)?;
        if pipeline.rank() == 1 && (step == 1 || step % 100 == 0) {
            let mut loss = [stage.loss];
            replicas.all_reduce(&mut loss, Reduction::Mean)?;
            if replicas.rank() == 0 {
                println!("step {step}: loss {:.6}", loss[0]);
            }
        }
    }
    Ok(context.close()?)
}
