use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use gradwire::ErrorKind::{Argument, Mismatch, State};
use gradwire::{
    Checkpoint, CheckpointReader, DType, Gradient, Group, Key, Optimizer, Parameters, Reducer,
    Result, Rule, Tensor,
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

    fn a_reader_shows_and_keeps_what_was_saved(context: 2) {
        let mut saver = Trainer::new(context.world(), 20_000)?;
        let first = saver.step(1.0)?;
        saver.describe(&mut [7, 8, 9])?.set_value("epoch", "1")?.save("latest")?;
        let mut reader = CheckpointReader::new(context.world(), "latest")?;
        saver.step(2.0)?;
        saver.describe(&mut [0])?.set_value("epoch", "2")?.save("latest")?;

        let saved = reader.tensors()?;
        let facts = saved.iter().map(|it| (&*it.key, it.dtype, &*it.shape, it.is_state));
        assert_eq!(Vec::from_iter(facts), [
            ("weight", DType::Float32, &[20_000][..], false),
            ("optimizer.weight:exp_avg", DType::Float32, &[20_000], true),
            ("optimizer.weight:exp_avg_sq", DType::Float32, &[20_000], true),
            ("mean", DType::Uint32, &[3], false),
        ]);
        assert_eq!((reader.value("epoch")?.as_deref(), reader.value("absent")?), (Some("1"), None));
        let mut mean = vec![0; saved[3].shape[0]];
        saver.describe(&mut mean)?.read(&mut reader)?;
        assert_eq!((&saver.0[saver.1][..], mean), (&first[..], vec![7, 8, 9]));
    }

    fn an_optimizer_is_saved_under_other_names(context: 1) {
        let mut trainer = Trainer::new(context.world(), 2)?;
        trainer.step(1.0)?;
        let Trainer(parameters, .., optimizer) = &mut trainer;
        for (name, keys) in [
            (Some("new"), &["weight", "new:exp_avg", "new:exp_avg_sq"][..]),
            (None, &["weight"]),
        ] {
            let mut checkpoint = Checkpoint::new(context.world())?;
            checkpoint.add_parameters(parameters, "")?;
            checkpoint.add_optimizer_as(optimizer, "", &[name])?.save("named")?;
            let saved = CheckpointReader::new(context.world(), "named")?.tensors()?;
            assert_eq!(Vec::from_iter(saved.iter().map(|it| &it.key)), keys);
        }
        let mut checkpoint = Checkpoint::new(context.world())?;
        assert_fails(checkpoint.add_optimizer_as(optimizer, "", &[None]), State, "parameters");
    }

    fn an_optimizer_needs_its_parameters(context: 1) {
        let mut trainer = Trainer::new(context.world(), 1)?;
        let mut checkpoint = Checkpoint::new(context.world())?;
        assert_fails(checkpoint.add_optimizer(&mut trainer.3, ""), State, "parameters");
        assert_fails(checkpoint.save("a\0b"), Argument, "folder has a zero byte");
    }
}
