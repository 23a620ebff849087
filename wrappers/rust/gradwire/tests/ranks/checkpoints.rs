use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use gradwire::ErrorKind::{Argument, Mismatch, State};
use gradwire::{
    Checkpoint, Gradient, Group, Key, Optimizer, Parameters, Reducer, Result, Rule, Tensor,
};

use crate::support::{assert_fails, on_ranks};

struct Trainer(Parameters, Key<f32>, Reducer, Optimizer);

impl Trainer {
    fn new(group: &Group, length: usize) -> Result<Self> {
        let mut parameters = Parameters::new(group)?;
        let key = parameters.add("weight", Tensor::zeros(&[length])?)?;
        parameters.commit()?;
        let reducer = Reducer::new(&parameters)?;
        let mut optimizer = Optimizer::builder().shard(true).build(&parameters)?;
        optimizer.add_group(&parameters, Rule::Adam)?;
        Ok(Self(parameters, key, reducer, optimizer))
    }

    fn step(&mut self, seed: f32) -> Result<Vec<f32>> {
        let Self(parameters, key, reducer, optimizer) = self;
        let gradient = Vec::from_iter((0..parameters[*key].len()).map(|i| (i as f32 + seed).cos()));
        reducer.submit([Gradient::dense(*key, &gradient)])?;
        reducer.finish()?;
        optimizer.step(parameters)?;
        Ok(parameters[*key].to_vec())
    }

    fn describe<'a>(&'a mut self, mean: &'a mut [u32]) -> Result<Checkpoint<'a>> {
        let mut checkpoint = Checkpoint::new(self.0.group())?;
        checkpoint.add_parameters(&mut self.0, "")?.add_optimizer(&mut self.3, "optimizer.")?;
        checkpoint.add_tensor("mean", mean)?;
        Ok(checkpoint)
    }
}

on_ranks! {
    fn training_resumes_on_fewer_ranks(context: 2) {
        let folder = OsStr::from_bytes(b"not \xFF UTF-8");
        let mut saver = Trainer::new(context.world(), 20_000)?;
        saver.step(1.0)?;
        saver.describe(&mut [7, 8])?.set_value("place", "\"ünïcode\"")?.save(folder)?;
        let continued = saver.step(2.0)?;

        let alone = context.world().split(Some(context.rank()), 0)?.unwrap();
        let (mut loader, mut mean) = (Trainer::new(&alone, 20_000)?, [0, 0]);
        let mut checkpoint = loader.describe(&mut mean)?;
        checkpoint.load(folder)?;
        assert_eq!(checkpoint.value("place")?.as_deref(), Some("\"ünïcode\""));
        assert_eq!(checkpoint.value("absent")?, None);
        assert_eq!((loader.step(2.0)?, mean), (continued, [7, 8]));

        let (mut other, mut mean) = (Trainer::new(&alone, 99)?, [0, 0]);
        assert_fails(other.describe(&mut mean)?.load(folder), Mismatch, "weight");
        assert_eq!((&other.0[other.1], mean), (&[0.0; 99][..], [0, 0]));
    }

    fn an_optimizer_needs_its_parameters(context: 1) {
        let mut trainer = Trainer::new(context.world(), 1)?;
        let mut checkpoint = Checkpoint::new(context.world())?;
        assert_fails(checkpoint.add_optimizer(&mut trainer.3, ""), State, "parameters");
        assert_fails(checkpoint.save("a\0b"), Argument, "folder has a zero byte");
    }
}
