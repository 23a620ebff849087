use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gradwire::ErrorKind::{Argument, Corrupt, Mismatch, State};
use gradwire::{
    Bf16, Checkpoint, CheckpointReader, DType, ExportOptions, Gradient, Group, Key, Optimizer,
    Parameters, Reducer, Result, Rule, Tensor, latest_checkpoint,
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

fn names_in(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

fn data_files(folder: &str) -> Vec<PathBuf> {
    let names = names_in(folder).into_iter().filter(|name| name.ends_with(".safetensors"));
    names.map(|name| Path::new(folder).join(name)).collect()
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

    fn training_goes_on_during_a_save(context: 2) {
        let (mut trainer, mut mean) = (Trainer::new(context.world(), 200_000)?, vec![7, 8]);
        trainer.step(1.0)?;
        let request = trainer.describe(&mut mean)?.start_save("saved")?;
        let continued = trainer.step(2.0)?;
        drop((trainer, mean));
        request.wait()?;

        let (mut loader, mut mean) = (Trainer::new(context.world(), 200_000)?, [0, 0]);
        loader.describe(&mut mean)?.load("saved")?;
        assert_eq!((loader.step(2.0)?, mean), (continued, [7, 8]));
    }

    fn a_failed_save_is_reported_once_even_if_its_request_is_dropped(context: 2) {
        // No manifest can take a folder's place, which a save only finds out at its end.
        fs::create_dir_all("blocked/gradwire-manifest.json/inside").unwrap();
        let folder = fs::canonicalize("blocked").unwrap();
        let words = &format!("the background save to {} failed", folder.display());
        let mut mean = [7];
        let mut checkpoint = Checkpoint::new(context.world())?;
        checkpoint.add_tensor("mean", &mut mean)?;
        let error = checkpoint.start_save("blocked")?.wait().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        drop(checkpoint.start_save("blocked")?);
        assert_fails(checkpoint.save("free"), error.kind(), words);
        checkpoint.save("free")?;
    }

    fn numbered_saves_keep_the_latest(context: 2) {
        let (world, mut mean) = (context.world(), [0u32]);
        assert_eq!(latest_checkpoint(world, "runs/a")?, None);
        for (number, keep, left) in [
            (0, None, &["step-0"][..]),
            (8, None, &["step-0", "step-8"]),
            (9, Some(2), &["step-8", "step-9"]),
            (10, Some(2), &["step-10", "step-9"]),
        ] {
            mean[0] = number as u32;
            let mut checkpoint = Checkpoint::new(world)?;
            checkpoint.add_tensor("mean", &mut mean)?;
            match number % 2 {
                0 => drop(checkpoint.start_save_numbered("runs/a", number, keep)?),
                _ => checkpoint.save_numbered("runs/a", number, keep)?,
            }
            let latest = latest_checkpoint(world, "runs/a")?;
            assert_eq!(latest, Some(format!("runs/a/step-{number}").into()));
            assert_eq!(names_in("runs/a"), left);
        }
        let mut checkpoint = Checkpoint::new(world)?;
        assert_fails(checkpoint.save_numbered("runs/a", 11, Some(0)), Argument, "keep is 0");
        assert_fails(checkpoint.start_save_numbered("runs/a", u64::MAX, None), Argument, "number");
        checkpoint.add_tensor("mean", &mut mean)?.load("runs/a/step-9")?;
        assert_eq!(mean, [9]);
    }

    fn a_load_converts_floats_and_may_leave_new_rows(context: 2) {
        let mut saved = [1.5f32, 1.0 + 1.0 / 4096.0];
        Checkpoint::new(context.world())?.add_tensor("table", &mut saved)?.save("saved")?;
        let mut grown = [Bf16::from_f32(9.0); 3];
        let mut checkpoint = Checkpoint::new(context.world())?;
        assert_fails(checkpoint.add_tensor("table", &mut grown)?.load("saved"), Mismatch, "table");
        checkpoint.allow_new_rows()?.load("saved")?;
        assert_eq!(grown.map(f32::from), [1.5, 1.0, 9.0]);
    }

    fn a_reader_describes_and_verifies(context: 2) {
        let mut saver = Trainer::new(context.world(), 20_000)?;
        saver.step(1.0)?;
        saver.describe(&mut [7])?.set_value("epoch", "1")?.set_value("é", "")?.save("saved")?;
        let mut reader = CheckpointReader::new(context.world(), "saved")?;
        let (info, values, files) = (reader.info()?, reader.values()?, data_files("saved"));
        let bytes = files.iter().map(|file| file.metadata().unwrap().len()).sum();
        assert_eq!((info.version > 0, info.files, info.bytes), (true, files.len(), bytes));
        assert_eq!((info.values, &*values["epoch"], &*values["é"]), (values.len(), "1", ""));
        reader.verify()?;

        context.world().barrier()?;
        if context.rank() == 1 {
            let mut data = fs::read(&files[0]).unwrap();
            *data.last_mut().unwrap() ^= 1;
            fs::write(&files[0], data).unwrap();
            assert_fails(reader.verify(), Corrupt, "saved");
        }
    }

    fn one_rank_exports_the_weights(context: 2) {
        let mut saver = Trainer::new(context.world(), 20_000)?;
        let weights = saver.step(1.0)?;
        saver.describe(&mut [7])?.save("saved")?;
        let mut reader = CheckpointReader::new(context.world(), "saved")?;
        if context.rank() == 1 {
            reader.export("whole", ExportOptions::default())?;
            let options = ExportOptions::default().dtype(DType::Float64).max_file_bytes(1000);
            reader.export("split", options)?;
        }
        context.world().barrier()?;
        for (folder, dtype, files) in [("whole", DType::Float32, 1), ("split", DType::Float64, 2)] {
            let mut plain = CheckpointReader::new(context.world(), folder)?;
            assert_eq!((plain.info()?.version, plain.info()?.files), (0, files));
            let tensors = plain.tensors()?.into_iter();
            let mut saved = Vec::from_iter(tensors.map(|it| (it.key, it.dtype)));
            saved.sort_by(|a, b| a.0.cmp(&b.0));
            assert_eq!(saved, [("mean".into(), DType::Uint32), ("weight".into(), dtype)]);
            let mut loaded = vec![0f32; 20_000];
            Checkpoint::new(context.world())?.add_tensor("weight", &mut loaded)?.read(&mut plain)?;
            assert_eq!(loaded, weights);
        }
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
