//! Trains the quickstart's text classifier on any number of ranks:
//!
//!     gradwire run -n 2 cargo run --release --bin classifier FILE
//!
//! model.rs computes each rank's gradients. Gradwire averages them and takes the Adam step.

mod corpus;
mod model;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use corpus::{BUCKETS, Corpus, Example};
use gradwire::{
    Context, Divisor, Gradient, Group, Key, Optimizer, Parameters, Reducer, Result, Rule, Tensor,
};
use model::{Gradients, Model, Rows, WIDTH};

const BATCH: usize = 256;
const EPOCHS: u64 = 3;
const HOLD_OUT_EVERY: usize = 10;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E3779B97F4A7C15);
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58476D1CE4E5B9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D049BB133111EB);
        bits ^ (bits >> 31)
    }

    fn fill_uniform(&mut self, values: &mut [f32], bound: f32) {
        values.fill_with(|| ((self.next() >> 40) as f32 / (1 << 23) as f32 - 1.0) * bound);
    }
}

#[derive(Clone, Copy)]
struct Keys {
    table: Key<f32>,
    weight: Key<f32>,
    bias: Key<f32>,
}

impl Keys {
    fn model(self, parameters: &Parameters) -> Model<'_> {
        let Self { table, weight, bias } = self;
        Model { table: &parameters[table], weight: &parameters[weight], bias: &parameters[bias] }
    }
}

struct Trainer {
    keys: Keys,
    parameters: Parameters,
    reducer: Reducer,
    optimizer: Optimizer,
    rows: Rows,
}

impl Trainer {
    fn new(world: &Group, classes: usize) -> Result<Self> {
        let mut parameters = Parameters::new(world)?;
        let keys = Keys {
            table: parameters.add_sparse("table", Tensor::zeros(&[BUCKETS, WIDTH])?)?,
            weight: parameters.add("weight", Tensor::zeros(&[classes, WIDTH])?)?,
            bias: parameters.add("bias", Tensor::zeros(&[classes])?)?,
        };
        parameters.commit()?;

        // Rank 0 draws the weights, and the broadcast gives every rank the same start.
        if world.rank() == 0 {
            let (mut random, bound) = (Random(1), 1.0 / (WIDTH as f32).sqrt());
            random.fill_uniform(&mut parameters[keys.table], 1.0 / WIDTH as f32);
            random.fill_uniform(&mut parameters[keys.weight], bound);
            random.fill_uniform(&mut parameters[keys.bias], bound);
        }
        parameters.broadcast(0)?;

        // In an epoch's last step some ranks may have no batch. Average over those that do.
        let reducer = Reducer::builder().divisor(Divisor::Active).build(&parameters)?;

        // One optimizer serves all three: a sparse gradient updates only its own rows.
        let mut optimizer = Optimizer::new(&parameters)?;
        optimizer.add_group(&parameters, Rule::Adam.defaults().learning_rate(0.01))?;
        Ok(Self { keys, parameters, reducer, optimizer, rows: Rows::default() })
    }

    fn train_step(&mut self, batch: &[&Example]) -> Result<f32> {
        // A dense gradient written straight into the reducer's buffer is never copied.
        let keys = self.keys;
        let [weight, bias] = self.reducer.buffers(&self.parameters, [keys.weight, keys.bias])?;
        let gradients = Gradients { table: &mut self.rows, weight, bias };
        let loss = keys.model(&self.parameters).compute_gradients(batch, gradients);
        self.reducer.submit([
            Gradient::rows(keys.table, &self.rows.indices, &self.rows.values),
            Gradient::in_buffer(keys.weight),
            Gradient::in_buffer(keys.bias),
        ])?;
        self.reducer.finish()?;
        self.optimizer.step(&mut self.parameters)?;
        Ok(loss)
    }

    /// A rank that is out of data takes the others' steps with them, so its weights stay the same.
    fn follow_other_ranks(&mut self) -> Result<()> {
        loop {
            self.reducer.join()?;
            if self.reducer.active()? == 0 {
                return Ok(());
            }
            self.optimizer.step(&mut self.parameters)?;
        }
    }

    /// All ranks shuffle alike, then take batches in turn, so each example is seen exactly once.
    /// Returns this rank's mean loss.
    fn train_epoch(&mut self, examples: &mut [&Example], epoch: u64) -> Result<f32> {
        let mut random = Random(epoch);
        for i in (1..examples.len()).rev() {
            examples.swap(i, (random.next() % (i as u64 + 1)) as usize);
        }
        let world = self.parameters.group();
        let batches = examples.chunks(BATCH).skip(world.rank()).step_by(world.size());
        let steps = batches.len() as f32;
        let loss: f32 = batches.map(|batch| self.train_step(batch)).sum::<Result<_>>()?;
        self.follow_other_ranks()?;
        Ok(loss / steps)
    }
}

fn read_examples() -> Result<Corpus, String> {
    let Ok([path]) = <[_; 1]>::try_from(Vec::from_iter(env::args_os().skip(1).map(PathBuf::from)))
    else {
        return Err("usage: classifier FILE, with lines like \"__label__name some text\"".into());
    };
    let about_file = |cause: &str| format!("{}: {cause}", path.display());
    let bytes = fs::read(&path).map_err(|error| about_file(&error.to_string()))?;
    let data = corpus::parse(&bytes).map_err(|cause| about_file(&cause))?;
    if data.examples.len() < HOLD_OUT_EVERY {
        return Err(about_file("needs 10 examples or more, since every tenth is held out"));
    }
    Ok(data)
}

fn run() -> Result<(), Box<dyn Error>> {
    let Corpus { examples, classes } = read_examples()?;
    let (mut training, mut held_out) = (Vec::new(), Vec::new());
    for (number, example) in (1..).zip(&examples) {
        if number % HOLD_OUT_EVERY == 0 { &mut held_out } else { &mut training }.push(example);
    }

    // The context finds the other ranks from the launcher's variables. Alone, it is rank 0 of 1.
    let context = Context::new()?;
    let prints = context.rank() == 0;
    if prints {
        println!("{} examples, {classes} classes; ranks: {}", examples.len(), context.ranks());
    }
    let mut trainer = Trainer::new(context.world(), classes)?;
    for epoch in 1..=EPOCHS {
        let start = Instant::now();
        let loss = trainer.train_epoch(&mut training, epoch)?;
        if prints {
            println!("epoch {epoch}: done in {:.2?}, loss {loss:.3}", start.elapsed());
        }
    }
    context.close()?;
    if prints {
        let model = trainer.keys.model(&trainer.parameters);
        let right = held_out.iter().filter(|text| model.predict(text) == text.label).count();
        println!("held-out accuracy: {:.4}", right as f64 / held_out.len() as f64);
    }
    Ok(())
}

/// A rank that fails can simply exit: the others get an error, and do not wait for it.
fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("classifier: {error}");
    ExitCode::FAILURE
}
