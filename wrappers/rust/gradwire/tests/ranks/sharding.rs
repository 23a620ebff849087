use std::panic::{self, AssertUnwindSafe};

use gradwire::ErrorKind::{Aborted, Argument, Mismatch, State, Unsupported};
use gradwire::{
    Accumulator, Checkpoint, Gradient, Group, Key, Optimizer, Parameters, Reducer, Result, Rule,
    ShardedTensor, Sharding, ShardingBuilder, Tensor,
};

use crate::support::{assert_fails, on_both_transports, on_ranks, vector};

/// Two for each unit. Some have uneven shards, and some leave ranks with none.
const SHAPES: [&[usize]; 6] = [&[301, 67], &[5], &[9001], &[0, 3], &[64, 128], &[]];

/// Sums and halves of these are exact, in any order.
fn pattern(tensor: usize, seed: usize) -> Vec<f32> {
    let length = SHAPES[tensor].iter().product();
    (0..length).map(|at| ((at * 7 + tensor + seed * 31) % 101) as f32 - 50.0).collect()
}

fn sharded_sgd(parameters: &Parameters) -> Result<Optimizer> {
    let mut optimizer = Optimizer::builder().shard(true).build(parameters)?;
    optimizer.add_group(parameters, Rule::Sgd.defaults().learning_rate(0.5).momentum(0.5))?;
    Ok(optimizer)
}

fn panics(body: impl FnOnce()) -> bool {
    panic::catch_unwind(AssertUnwindSafe(body)).is_err()
}

/// The same training in plain vectors, with every rank's gradients.
#[derive(Clone)]
struct Reference {
    weights: Vec<f32>,
    momentum: Vec<f32>,
}

struct Model {
    parameters: Parameters,
    sharding: Sharding,
    tensors: Vec<ShardedTensor<f32>>,
    keys: Vec<Key<f32>>,
    accumulator: Accumulator,
    optimizer: Optimizer,
    expected: Vec<Reference>,
}

impl Model {
    fn new(group: &Group, builder: ShardingBuilder) -> Result<Self> {
        let mut parameters = Parameters::new(group)?;
        let mut sharding = builder.build(&parameters)?;
        let (mut tensors, mut keys, mut expected) = (Vec::new(), Vec::new(), Vec::new());
        for (at, shape) in SHAPES.into_iter().enumerate() {
            if at % 2 == 0 {
                sharding.add_unit(&format!("layer {}", at / 2))?;
            }
            tensors.push(sharding.add_tensor(shape)?);
        }
        sharding.commit()?;
        for (at, &tensor) in tensors.iter().enumerate() {
            keys.push(parameters.add_sharded(&format!("tensor {at}"), &sharding, tensor)?);
            let weights = pattern(at, 0);
            sharding.write(&mut parameters, tensor, 0, |it| it.copy_from_slice(&weights))?;
            expected.push(Reference { momentum: vec![0.0; weights.len()], weights });
        }
        parameters.commit()?;
        let (accumulator, optimizer) = (Accumulator::new(&parameters)?, sharded_sgd(&parameters)?);
        Ok(Self { parameters, sharding, tensors, keys, accumulator, optimizer, expected })
    }

    fn check(&self) -> Result<()> {
        for (tensor, expected) in self.tensors.iter().zip(&self.expected) {
            let unit = self.sharding.gather(&self.parameters, tensor.unit())?;
            assert!(unit[*tensor] == expected.weights, "{tensor:?} differs");
        }
        Ok(())
    }

    /// Rank 0 makes two passes and the others one. A gradient is the weights plus a pattern.
    fn step(&mut self) -> Result<()> {
        let (rank, ranks) = (self.parameters.group().rank(), self.parameters.group().size());
        let term = |at, rank, weights: &[f32]| -> Vec<f32> {
            weights.iter().zip(pattern(at, rank + 1)).map(|(a, b)| a + b).collect()
        };
        let mut second_pass = Vec::new();
        for first in [4, 2, 0] {
            let unit = self.sharding.gather(&self.parameters, self.tensors[first].unit())?;
            for at in [first + 1, first] {
                let values = term(at, rank, &unit[self.tensors[at]]);
                let gradient = Tensor::from_vec(values, SHAPES[at])?;
                second_pass.push((self.keys[at], gradient.try_clone()?));
                self.accumulator.add(self.keys[at], gradient)?;
            }
            self.accumulator.flush()?;
        }
        self.accumulator.end_pass()?;
        if rank == 0 {
            second_pass.into_iter().try_for_each(|(key, it)| self.accumulator.add(key, it))?;
            self.accumulator.end_pass()?;
        }
        self.accumulator.finish()?;

        for (at, Reference { weights, momentum }) in self.expected.iter_mut().enumerate() {
            let terms = Vec::from_iter((0..ranks).chain([0]).map(|rank| term(at, rank, weights)));
            let mean = |i: usize| terms.iter().map(|term| term[i]).sum::<f32>() / ranks as f32;
            let average = Vec::from_iter((0..weights.len()).map(mean));
            let shard = self.accumulator.shard(self.keys[at])?.unwrap();
            assert!(shard.dense::<f32>()?[..] == average[self.optimizer.slice(self.keys[at])?]);
            for (i, gradient) in average.into_iter().enumerate() {
                momentum[i] = 0.5 * momentum[i] + gradient;
                weights[i] -= 0.5 * momentum[i];
            }
        }
        self.optimizer.step(&mut self.parameters)?;
        self.accumulator.clear()?;
        assert!(self.accumulator.shard(self.keys[0])?.is_none());
        self.check()
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<'_>> {
        let mut checkpoint = Checkpoint::new(self.parameters.group())?;
        checkpoint.add_parameters(&mut self.parameters, "")?;
        checkpoint.add_optimizer(&mut self.optimizer, "optimizer.")?;
        Ok(checkpoint)
    }
}

on_both_transports! {
    fn training_matches_plain_vectors(context: 2) {
        let mut model = Model::new(context.world(), Sharding::builder().each_host())?;
        assert_eq!(model.sharding.ranks(), 2);
        assert_eq!(model.sharding.is_single_copy(), context.info().transport != "ucx");
        (0..3).try_for_each(|_| model.step())?;
    }

    fn a_grid_resumes_from_a_checkpoint_of_other_shards(context: 4) {
        let mut saved = Model::new(context.world(), Sharding::builder())?;
        saved.step()?;
        saved.checkpoint()?.save("saved")?;
        let mut grid = Model::new(context.world(), Sharding::builder().ranks(2))?;
        assert_eq!((saved.sharding.ranks(), grid.sharding.ranks()), (4, 2));
        assert!(grid.checkpoint()?.load("absent").is_err());
        grid.check()?;
        grid.checkpoint()?.load("saved")?;
        grid.expected = saved.expected;
        grid.check()?;
        grid.step()?;
    }

    fn only_a_committed_write_counts_and_only_once(context: 2) {
        let mut model = Model::new(context.world(), Sharding::builder())?;
        let Model { sharding, parameters, tensors, .. } = &mut model;
        let add = |it: &mut [f32]| it.iter_mut().for_each(|it| *it += 1.0 + context.rank() as f32);
        sharding.write(parameters, tensors[0], 1, add)?;
        assert_fails(sharding.write(parameters, tensors[1], 2, add), Argument, "root");
        let give_up = |it: &mut [f32]| {
            add(it);
            panic!("halfway")
        };
        assert!(panics(|| drop(sharding.write(parameters, tensors[2], 0, give_up))));
        model.expected[0].weights.iter_mut().for_each(|it| *it += 2.0);
        model.check()?;
        model.step()?;
    }

    fn a_guard_keeps_its_weights_when_another_drops_the_unit(context: 2) {
        let model = Model::new(context.world(), Sharding::builder())?;
        let kept = model.sharding.gather(&model.parameters, model.tensors[0].unit())?;
        model.check()?;
        model.check()?;
        assert!(kept[model.tensors[0]] == model.expected[0].weights);
        context.world().barrier()?;
    }

    fn ranks_gather_different_units_only_in_a_single_copy(context: 2) {
        let model = Model::new(context.world(), Sharding::builder())?;
        let at = 2 * context.rank();
        let unit = model.sharding.gather(&model.parameters, model.tensors[at].unit());
        if model.sharding.is_single_copy() {
            assert!(unit?[model.tensors[at]] == model.expected[at].weights);
        } else {
            let error = unit.unwrap_err();
            assert_fails::<()>(Err(error.clone()), Mismatch, "\"layer 0\"");
            assert_fails::<()>(Err(error), Mismatch, "\"layer 1\"");
        }
    }

    fn a_sharded_table_takes_rows_only_in_a_single_copy(context: 2) {
        let mut parameters = Parameters::new(context.world())?;
        let mut sharding = Sharding::new(&parameters)?;
        let (unit, table) = (sharding.add_unit("table")?, sharding.add_tensor::<f64>(&[3, 2])?);
        sharding.commit()?;
        let added = parameters.add_sharded_sparse("table", &sharding, table);
        if !sharding.is_single_copy() {
            assert_fails(added, Unsupported, "sparse gradients");
            return Ok(());
        }
        parameters.commit()?;
        let (mut reducer, mut optimizer) = (Reducer::new(&parameters)?, sharded_sgd(&parameters)?);
        reducer.submit([Gradient::rows(added?, &[2 * context.rank() as i64], &[4.0, 8.0])])?;
        reducer.finish()?;
        optimizer.step(&mut parameters)?;
        assert_eq!(sharding.gather(&parameters, unit)?[table], [-1.0, -2.0, 0.0, 0.0, -1.0, -2.0]);
    }

    fn whole_weights_may_have_an_accumulator(context: 2) {
        let mut parameters = Parameters::new(context.world())?;
        let mut add = |name| parameters.add(name, vector(&[0f64]));
        let [frozen, cleared, kept] = [add("frozen")?, add("cleared")?, add("kept")?];
        parameters.commit()?;
        let mut accumulator = Accumulator::new_for(&parameters, [cleared, kept])?;
        let mut optimizer = Optimizer::builder().shard(true).build(&parameters)?;
        optimizer.add_group_of(&parameters, Rule::Sgd.defaults().learning_rate(0.5), [cleared, kept])?;
        assert_fails(accumulator.add(frozen, vector(&[1.0])), Argument, "not in this accumulator");
        assert_fails(accumulator.add(kept, vector(&[1.0, 1.0])), Argument, "\"kept\"");
        accumulator.add(cleared, vector(&[1.0]))?;
        accumulator.add(kept, vector(&[8.0 * context.rank() as f64]))?;
        accumulator.clear_for([cleared])?;
        accumulator.finish()?;
        optimizer.step(&mut parameters)?;
        assert_eq!([frozen, cleared, kept].map(|key| parameters[key][0]), [0.0, 0.0, -2.0]);
    }
}

on_ranks! {
    fn weights_are_reached_only_through_their_own_list_and_unit(context: 1) {
        let model = Model::new(context.world(), Sharding::builder())?;
        let mut other = Model::new(context.world(), Sharding::builder())?;
        let (sharding, tensor) = (&model.sharding, model.tensors[0]);
        let (list, foreign) = ("not the parameters", "another sharding");
        assert_fails(sharding.gather(&other.parameters, tensor.unit()), Argument, list);
        assert_fails(sharding.write(&mut other.parameters, tensor, 0, |_| ()), Argument, list);
        assert_fails(other.parameters.add_sharded("alias", sharding, tensor), Argument, list);
        assert_fails(other.sharding.gather(&other.parameters, tensor.unit()), Argument, foreign);
        assert_fails(other.sharding.add_unit("late"), State, "committed already");
        let unit = sharding.gather(&model.parameters, tensor.unit())?;
        assert!(panics(|| _ = unit[model.tensors[2]].len()));
        assert!(panics(|| _ = unit[other.tensors[0]].len()));
        assert!(panics(|| _ = model.parameters[model.keys[0]].len()));
        assert!(model.parameters.iter().all(|(.., weights)| weights.shape() == [0]));
    }

    fn no_rank_loads_alone_into_a_single_copy(context: 2) {
        let mut model = Model::new(context.world(), Sharding::builder())?;
        model.checkpoint()?.save("saved")?;
        model.step()?;
        let alone = context.world().split(Some(context.rank()), 0)?.unwrap();
        if context.rank() == 0 {
            let mut checkpoint = Checkpoint::new(&alone)?;
            checkpoint.add_parameters(&mut model.parameters, "")?;
            assert_fails(checkpoint.load("saved"), Mismatch, "change weights");
        } else {
            assert_fails(context.world().barrier(), Mismatch, "change weights");
            model.check()?;
        }
    }

    fn ranks_cannot_change_different_lists_of_the_same_shapes(context: 2) {
        let new = || Model::new(context.world(), Sharding::builder());
        let mut models = [new()?, new()?];
        let Model { sharding, parameters, tensors, .. } = &mut models[context.rank()];
        let written = sharding.write(parameters, tensors[0], 0, |it| it.fill(1.0));
        assert_fails(written, Mismatch, "change weights");
        models[1 - context.rank()].check()?;
    }

    fn a_single_copy_is_not_lent_after_a_change_was_cut_short(context: 2) {
        let world = context.world();
        let new = || Model::new(world, Sharding::builder());
        let [mut stepped, mut loaded, mut written, untouched] = [new()?, new()?, new()?, new()?];
        let mut checkpoint = loaded.checkpoint()?;
        // An abort of the world could overtake the last collective of the other rank.
        let meeting = world.split(Some(0), 0)?.unwrap();
        meeting.barrier()?;
        world.abort("out of data")?;
        assert!(checkpoint.load("saved").is_err());
        assert!(stepped.optimizer.step(&mut stepped.parameters).is_err());
        let (parameters, tensor) = (&mut written.parameters, written.tensors[0]);
        assert!(written.sharding.write(parameters, tensor, 0, |_| ()).is_err());
        for model in [&stepped, &loaded, &written] {
            assert_fails(model.check(), Aborted, "cut short");
        }
        untouched.check()?;
    }
}
