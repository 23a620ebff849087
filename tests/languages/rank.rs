//! The Rust rank of a job in several languages. rank.c says what it does.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use gradwire::{
    Checkpoint, Context, Gradient, Group, Key, Optimizer, Parameters, Reducer, Result, Rule, Tensor,
};

const TABLE_ROWS: usize = 16;
const WIDTH: usize = 4;
const CLASSES: usize = 3;
const STEPS: usize = 8;
const STEPS_ALONE: usize = 3;

struct Trainer {
    parameters: Parameters,
    keys: [Key<f32>; 3],
    reducer: Reducer,
    optimizer: Optimizer,
}

fn initial(shape: &[usize], rank: usize) -> Result<Tensor<f32>> {
    let values = (0..shape.iter().product()).map(|i| ((i % 7 + rank) as f32 - 3.0) / 4.0);
    Tensor::from_vec(values.collect(), shape)
}

fn gradient(weights: &[f32], step: usize, rank: usize) -> Vec<f32> {
    let target = |i| (((5 * step + 3 * rank + i) % 11) as f32 - 5.0) / 8.0;
    weights.iter().enumerate().map(|(i, weight)| weight - target(i)).collect()
}

impl Trainer {
    fn new(group: &Group, rank: usize) -> Result<Self> {
        let mut parameters = Parameters::new(group)?;
        let keys = [
            parameters.add_sparse("table", initial(&[TABLE_ROWS, WIDTH], rank)?)?,
            parameters.add("weight", initial(&[CLASSES, WIDTH], rank)?)?,
            parameters.add("bias", initial(&[CLASSES], rank)?)?,
        ];
        parameters.commit()?;
        parameters.broadcast(0)?;
        let reducer = Reducer::new(&parameters)?;
        let mut optimizer = Optimizer::new(&parameters)?;
        optimizer.add_group(&parameters, Rule::AdamW.defaults().learning_rate(0.05))?;
        Ok(Self { parameters, keys, reducer, optimizer })
    }

    fn train(&mut self, step: usize, rank: usize) -> Result<()> {
        let [table, weight, bias] = self.keys;
        let rows = [step + rank, 3 * step + 2 * rank, step + rank].map(|row| row % TABLE_ROWS);
        let touched = rows.map(|row| &self.parameters[table][row * WIDTH..][..WIDTH]).concat();
        self.reducer.submit([
            Gradient::rows(table, &rows.map(|row| row as i64), &gradient(&touched, step, rank)),
            Gradient::dense(weight, &gradient(&self.parameters[weight], step, rank)),
        ])?;
        if (step + rank) % 3 != 0 {
            let values = gradient(&self.parameters[bias], step, rank);
            self.reducer.submit([Gradient::dense(bias, &values)])?;
        }
        self.reducer.finish()?;
        self.optimizer.step(&mut self.parameters).map(drop)
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<'_>> {
        let mut checkpoint = Checkpoint::new(self.parameters.group())?;
        checkpoint.add_parameters(&mut self.parameters, "")?;
        checkpoint.add_optimizer(&mut self.optimizer, "optimizer.")?;
        Ok(checkpoint)
    }

    fn dump(&self, path: &Path) -> io::Result<()> {
        let weights = self.keys.iter().flat_map(|&key| &self.parameters[key]);
        fs::write(path, weights.flat_map(|weight| weight.to_ne_bytes()).collect::<Vec<_>>())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or("usage: rank FOLDER")?);
    let context = Context::new()?;
    let (world, rank) = (context.world(), context.rank());

    let mut trainer = Trainer::new(world, rank)?;
    (0..STEPS).try_for_each(|step| trainer.train(step, rank))?;
    trainer.dump(&folder.join(format!("trained.{rank}")))?;

    let alone = world.split(Some(rank), 0)?.ok_or("a rank with a color joins a group")?;
    let mut trainer = Trainer::new(&alone, rank)?;
    (0..STEPS_ALONE).try_for_each(|step| trainer.train(step, rank))?;
    let path = folder.join(format!("checkpoint.{rank}"));
    trainer.checkpoint()?.set_value("steps", &STEPS_ALONE.to_string())?.save(path)?;
    trainer.train(STEPS_ALONE, rank)?;
    trainer.dump(&folder.join(format!("continued.{rank}")))?;
    world.barrier()?;

    for saver in 0..world.size() {
        let mut trainer = Trainer::new(&alone, rank)?;
        let mut checkpoint = trainer.checkpoint()?;
        checkpoint.load(folder.join(format!("checkpoint.{saver}")))?;
        let steps = checkpoint.value("steps")?.ok_or("the checkpoint has no steps")?;
        trainer.train(steps.parse()?, saver)?;
        trainer.dump(&folder.join(format!("resumed.{saver}.{rank}")))?;
    }
    Ok(())
}
