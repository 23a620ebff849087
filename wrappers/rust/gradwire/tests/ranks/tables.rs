use gradwire::ErrorKind::{Aborted, Argument, Mismatch, State};
use gradwire::{
    Accumulator, Bf16, Checkpoint, Group, Id, Key, Lookup, LookupBuilder, Optimizer, Parameters,
    Pooling, Result, Rule, ShardedTensor, Sharding, SparseTensor, Tensor,
};

use crate::support::{assert_close, assert_fails, on_both_transports, on_ranks};

/// The second leaves one of three ranks with no rows.
const SHAPES: [[usize; 2]; 2] = [[37, 5], [2, 19]];
const PADDING: usize = 1;

/// It repeats, so that a maximum has ties.
fn pattern(length: usize, seed: usize) -> Vec<f64> {
    (0..length).map(|at| ((at * 7 + seed * 3) % 11) as f64 / 4.0 - 1.0).collect()
}

/// One rank's look-up, and the same in plain loops.
struct Case {
    table: usize,
    pooling: Pooling,
    bags: Vec<Vec<usize>>,
    weights: Option<Vec<f64>>,
    padding: Option<usize>,
    gradient: Vec<f64>,
}

/// An element of the output gets `factor` times one of the table, through the id at `position`.
struct Link {
    output: usize,
    table: usize,
    position: usize,
    factor: f64,
}

/// Every pooling in both tables, with and without padding.
fn cases(seed: usize) -> Vec<Case> {
    use Pooling::{Max, Mean, Sum};
    let kinds = [(Pooling::None, false), (Sum, false), (Sum, true), (Mean, false), (Max, false)];
    let mut made = Vec::new();
    for (table, [rows, width]) in SHAPES.into_iter().enumerate() {
        for (pooling, is_weighted) in kinds {
            for padding in [None, Some(PADDING)] {
                let seed = seed + made.len();
                let bag = |length| (0..length).map(|at| (at * at + seed * length) % rows).collect();
                let mut bags: Vec<Vec<_>> = [0, 3, 0, 1, 30 + seed % 3].map(bag).into();
                bags.extend([vec![PADDING], vec![0, PADDING, rows - 1], vec![]]);
                if pooling == Pooling::None {
                    bags = bags.concat().into_iter().map(|id| vec![id]).collect();
                }
                let weights = is_weighted.then(|| pattern(bags.concat().len(), seed));
                let gradient = pattern(bags.len() * width, seed + 1);
                made.push(Case { table, pooling, bags, weights, padding, gradient });
            }
        }
    }
    made
}

impl Case {
    fn links(&self, table: &[f64], skipped: Option<usize>) -> Vec<Link> {
        let (width, mut links, mut start) = (SHAPES[self.table][1], Vec::new(), 0);
        for (number, bag) in self.bags.iter().enumerate() {
            let kept = Vec::from_iter((start..).zip(bag).filter(|it| Some(*it.1) != skipped));
            start += bag.len();
            for column in 0..width {
                let each = kept.iter().map(|&(position, id)| Link {
                    output: number * width + column,
                    table: id * width + column,
                    position,
                    factor: match self.pooling {
                        Pooling::Mean => 1.0 / kept.len() as f64,
                        _ => self.weights.as_ref().map_or(1.0, |all| all[position]),
                    },
                });
                let larger = |a: Link, b: Link| if table[b.table] > table[a.table] { b } else { a };
                match self.pooling {
                    Pooling::Max => links.extend(each.reduce(larger)),
                    _ => links.extend(each),
                }
            }
        }
        links
    }

    fn output(&self, table: &[f64]) -> Vec<f64> {
        let mut output = vec![0.0; self.gradient.len()];
        for link in self.links(table, self.padding.filter(|_| self.pooling != Pooling::None)) {
            output[link.output] += link.factor * table[link.table];
        }
        output
    }

    /// Those of the table and of the sample weights.
    fn gradients(&self, table: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let (mut rows, mut weights) = (vec![0.0; table.len()], vec![0.0; self.bags.concat().len()]);
        for link in self.links(table, self.padding) {
            rows[link.table] += link.factor * self.gradient[link.output];
            weights[link.position] += table[link.table] * self.gradient[link.output];
        }
        (rows, weights)
    }
}

/// The memory that a case's look-up borrows.
struct Buffers<I> {
    ids: Vec<I>,
    offsets: Vec<I>,
    output: Vec<f64>,
}

impl<I: Id + From<u8>> Buffers<I> {
    fn new(case: &Case) -> Self {
        let narrow = |number| I::from(u8::try_from(number).unwrap());
        let start = |bag| narrow(case.bags[..bag].concat().len());
        Self {
            ids: case.bags.concat().into_iter().map(narrow).collect(),
            offsets: (0..case.bags.len()).map(start).collect(),
            output: vec![f64::NAN; case.gradient.len()],
        }
    }

    fn lookup<'a>(&'a mut self, case: &'a Case, table: ShardedTensor<f64>) -> LookupBuilder<'a> {
        let mut lookup = Lookup::builder(table, &self.ids, &mut self.output).pooling(case.pooling);
        if case.pooling != Pooling::None {
            lookup = lookup.offsets(&self.offsets);
        }
        if let Some(weights) = &case.weights {
            lookup = lookup.sample_weights(weights).trains_sample_weights(true);
        }
        case.padding.into_iter().fold(lookup, LookupBuilder::padding_index)
    }
}

struct Model {
    parameters: Parameters,
    sharding: Sharding,
    tables: [ShardedTensor<f64>; 2],
    keys: [Key<f64>; 2],
    accumulator: Accumulator,
    optimizer: Optimizer,
    expected: [Vec<f64>; 2],
    /// Adagrad's state, which a checkpoint must bring back too.
    squares: [Vec<f64>; 2],
}

impl Model {
    fn new(group: &Group) -> Result<Self> {
        let mut parameters = Parameters::new(group)?;
        let mut sharding = Sharding::new(&parameters)?;
        // So that a table's unit and tensor have different numbers.
        sharding.add_unit("empty")?;
        let tables = [sharding.add_table("a", SHAPES[0])?, sharding.add_table("b", SHAPES[1])?];
        sharding.commit()?;
        let expected = SHAPES.map(|[rows, width]| pattern(rows * width, rows));
        for (at, [_, width]) in SHAPES.into_iter().enumerate() {
            for (slice, values) in expected[at].chunks(16 * width).enumerate() {
                let root = slice % group.size();
                let values = if group.rank() == root { values } else { &[] };
                sharding.write_rows(&mut parameters, tables[at], 16 * slice, values, root)?;
            }
        }
        let mut add = |name, table| parameters.add_sharded(name, &sharding, table);
        let keys = [add("a", tables[0])?, add("b", tables[1])?];
        parameters.commit()?;
        let accumulator = Accumulator::new(&parameters)?;
        let mut optimizer = Optimizer::builder().shard(true).build(&parameters)?;
        optimizer
            .add_group(&parameters, Rule::Adagrad.defaults().learning_rate(0.5).epsilon(1.0))?;
        let squares = SHAPES.map(|[rows, width]| vec![0.0; rows * width]);
        Ok(Self { parameters, sharding, tables, keys, accumulator, optimizer, expected, squares })
    }

    fn check(&self) -> Result<()> {
        for (table, expected) in self.tables.iter().zip(&self.expected) {
            assert_close(&self.sharding.gather(&self.parameters, table.unit())?[*table], expected);
        }
        Ok(())
    }

    /// Runs all cases in one call, and checks their outputs and this rank's gradients.
    fn forward<I: Id + From<u8>>(&self, cases: &[Case]) -> Result<Vec<Lookup>> {
        let mut buffers = Vec::from_iter(cases.iter().map(Buffers::<I>::new));
        let each = buffers.iter_mut().zip(cases);
        let each = each.map(|(it, case)| it.lookup(case, self.tables[case.table]));
        let lookups = self.sharding.look_up(&self.parameters, each)?;
        for ((case, buffers), lookup) in cases.iter().zip(buffers).zip(&lookups) {
            let (table, shape) = (&self.expected[case.table], SHAPES[case.table]);
            assert_close(&buffers.output, &case.output(table));
            drop(buffers);
            let mut rows = SparseTensor::empty(&shape)?;
            let mut weights = case.weights.clone();
            let (list, given) = (&self.parameters, &case.gradient);
            lookup.gradients(list, given, Some(&mut rows), weights.as_deref_mut())?;
            let mut dense = vec![0.0; table.len()];
            for (at, value) in rows.values().iter().enumerate() {
                dense[rows.indices()[at / shape[1]] as usize * shape[1] + at % shape[1]] += value;
            }
            let expected = case.gradients(table);
            assert_close(&dense, &expected.0);
            weights.inspect(|found| assert_close(found, &expected.1));
        }
        Ok(lookups)
    }

    /// Two passes. In the second, rank 1 has no look-ups, and rank 0 adds a sparse gradient.
    fn step(&mut self, step: usize) -> Result<()> {
        let (rank, ranks) = (self.parameters.group().rank(), self.parameters.group().size());
        let batch = |rank, pass| match (rank, pass) {
            (1, 1) => Vec::new(),
            _ => cases(rank + 3 * pass + 6 * step),
        };
        for pass in 0..2 {
            let cases = batch(rank, pass);
            let forward = [Self::forward::<i32>, Self::forward::<i64>][(rank + pass) % 2];
            for (case, lookup) in cases.iter().zip(forward(self, &cases)?) {
                let shape = [case.bags.len(), SHAPES[case.table][1]];
                let gradient = Tensor::from_vec(case.gradient.clone(), &shape)?;
                self.accumulator.add_lookup(self.keys[case.table], &lookup, gradient)?;
            }
            if (rank, pass) == (0, 1) {
                let row = Tensor::from_vec(vec![1.0; 5], &[1, 5])?;
                self.accumulator
                    .add_sparse(self.keys[0], SparseTensor::from_rows(vec![0], row, 37)?)?;
            }
            self.accumulator.end_pass()?;
        }
        self.accumulator.finish()?;
        self.optimizer.step(&mut self.parameters)?;
        self.accumulator.clear()?;

        let mut sums = SHAPES.map(|[rows, width]| vec![0.0; rows * width]);
        sums[0][..5].fill(1.0);
        for case in (0..ranks).flat_map(|rank| [batch(rank, 0), batch(rank, 1)]).flatten() {
            let (rows, _) = case.gradients(&self.expected[case.table]);
            sums[case.table].iter_mut().zip(rows).for_each(|(sum, term)| *sum += term);
        }
        for (table, sums) in sums.into_iter().enumerate() {
            for (at, gradient) in sums.into_iter().map(|sum| sum / ranks as f64).enumerate() {
                self.squares[table][at] += gradient * gradient;
                self.expected[table][at] -= 0.5 * gradient / (self.squares[table][at].sqrt() + 1.0);
            }
        }
        self.check()?;
        // The library has summed in another order, and a last bit could decide a later maximum.
        for (table, expected) in self.tables.iter().zip(&mut self.expected) {
            expected
                .copy_from_slice(&self.sharding.gather(&self.parameters, table.unit())?[*table]);
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<'_>> {
        let mut checkpoint = Checkpoint::new(self.parameters.group())?;
        checkpoint.add_parameters(&mut self.parameters, "")?;
        checkpoint.add_optimizer(&mut self.optimizer, "optimizer.")?;
        Ok(checkpoint)
    }
}

on_both_transports! {
    fn training_matches_plain_loops_and_resumes_on_fewer_ranks(context: 3) {
        let mut saved = Model::new(context.world())?;
        saved.check()?;
        (0..3).try_for_each(|step| saved.step(step))?;
        saved.checkpoint()?.save("saved")?;
        // Two ranks together, and one alone.
        let part = context.world().split(Some(context.rank() / 2), 0)?.unwrap();
        let mut loaded = Model::new(&part)?;
        loaded.checkpoint()?.load("saved")?;
        (loaded.expected, loaded.squares) = (saved.expected, saved.squares);
        loaded.check()?;
        loaded.step(3)?;
        context.world().barrier()?;
    }

    fn each_row_has_one_owner_with_its_state(context: 2) {
        let Model { sharding, mut parameters, tables, keys, mut accumulator, mut optimizer, .. } =
            Model::new(context.world())?;
        // Each element's gradient is its own number, so its square is exact and says where it is.
        for (key, [rows, width]) in keys.into_iter().zip(SHAPES) {
            let numbers = (0..rows * width).map(|at| at as f64).collect();
            let (ids, values) = (0..rows as i64, Tensor::from_vec(numbers, &[rows, width])?);
            accumulator.add_sparse(key, SparseTensor::from_rows(ids.collect(), values, rows)?)?;
        }
        accumulator.finish()?;
        optimizer.step(&mut parameters)?;
        for (at, [rows, width]) in SHAPES.into_iter().enumerate() {
            let (mut owners, mut numbers) = (vec![0; rows], Vec::new());
            for id in sharding.own_rows(tables[at])?.iter().map(|&id| id as usize) {
                owners[id] += 1;
                numbers.extend((id * width..).take(width).map(|at| at as f64));
            }
            context.world().all_reduce(&mut owners, gradwire::Reduction::Sum)?;
            assert_eq!(owners, vec![1; rows]);
            assert_eq!(accumulator.shard(keys[at])?.unwrap().dense::<f64>()?[..], numbers);
            let squares = Vec::from_iter(numbers.iter().map(|it| it * it));
            assert_eq!(optimizer.state::<f64>(&parameters, keys[at], "sum")?, squares);
        }
    }

    fn bags_need_no_offsets_and_types_may_differ_in_one_call(context: 2) {
        let mut parameters = Parameters::new(context.world())?;
        let mut sharding = Sharding::new(&parameters)?;
        let single = sharding.add_table::<f32>("single", [4, 1])?;
        let brain = sharding.add_table::<Bf16>("brain", [4, 1])?;
        sharding.commit()?;
        let values = [1.0, 2.0, 4.0, 8.0];
        sharding.write(&mut parameters, single, 1, |it| it.copy_from_slice(&values))?;
        sharding.write_rows(&mut parameters, brain, 0, &values.map(Bf16::from_f32), 0)?;
        let (mut pairs, mut ended, mut empty) = ([9.0; 2], [9.0; 2], [9.0; 2]);
        let (ids, mut whole) = ([3, 0, 1, 2], [Bf16::default()]);
        let lookups = [
            Lookup::builder(single, &ids, &mut pairs).bag_length(2),
            Lookup::builder(single, &ids, &mut ended)
                .offsets(&[0i64, 1, 3])
                .include_last_offset(true),
            Lookup::builder(single, &ids[..0], &mut empty).bag_length(0),
            Lookup::builder(brain, &ids, &mut whole),
        ];
        sharding.look_up(&parameters, lookups.map(|it| it.pooling(Pooling::Sum)))?;
        assert_eq!([pairs, ended, empty], [[9.0, 6.0], [8.0, 3.0], [0.0; 2]]);
        assert_eq!(f32::from(whole[0]), 15.0);
    }

    fn max_norm_rescales_the_rows_of_every_rank(context: 3) {
        let mut model = Model::new(context.world())?;
        let ids_of = |rank: usize| [7, 10 + rank as i64, 7];
        for (limit, p) in [(1.75, 2.0), (2.0, 1.0)] {
            let (ids, mut output) = (ids_of(context.rank()), [0.0; 15]);
            let lookup = Lookup::builder(model.tables[0], &ids, &mut output).max_norm(limit);
            model.sharding.look_up_mut(&mut model.parameters, [lookup.norm_type(p)])?;
            for id in [7, 10, 11, 12] {
                let row = &mut model.expected[0][5 * id..][..5];
                let norm = row.iter().map(|it| it.abs().powf(p)).sum::<f64>().powf(1.0 / p);
                let factor = if norm > limit { limit / (norm + 1e-7) } else { 1.0 };
                row.iter_mut().for_each(|it| *it *= factor);
            }
            let rows = ids.map(|id| &model.expected[0][5 * id as usize..][..5]);
            assert_close(&output, &rows.concat());
            model.check()?;
        }
    }

    fn a_bad_id_ends_the_step_on_all_ranks_and_the_next_is_right(context: 3) {
        let mut model = Model::new(context.world())?;
        let (is_guilty, words) = (context.rank() == 1, "id 37 on rank 1 is out of range");
        let ids = [if is_guilty { 37 } else { 0 }];
        let (table, mut output) = (model.tables[0], [0.0; 5]);
        let lookup = Lookup::builder(table, &ids, &mut output).is_training(true);
        let found = model.sharding.look_up(&model.parameters, [lookup]);
        if model.sharding.is_single_copy() && !is_guilty {
            let gradient = Tensor::from_vec(vec![1.0; 5], &[1, 5])?;
            model.accumulator.add_lookup(model.keys[0], &found?[0], gradient)?;
        } else {
            assert_fails(found, Argument, words);
        }
        if model.sharding.is_single_copy() {
            assert_fails(model.accumulator.finish(), Argument, words);
        }
        model.accumulator.clear()?;
        let lookup = Lookup::builder(table, &ids, &mut output).max_norm(0.1);
        assert_fails(model.sharding.look_up_mut(&mut model.parameters, [lookup]), Argument, words);
        for (first, values) in [(36, &[0.0; 10][..]), (0, &[0.0; 7]), (usize::MAX, &[0.0; 5])] {
            let values = if is_guilty { values } else { &[] };
            let written = model.sharding.write_rows(&mut model.parameters, table, first, values, 1);
            assert_fails(written, Argument, "cannot take");
        }
        model.step(0)?;
    }
}

on_ranks! {
    fn tables_are_reached_only_through_their_own_list(context: 1) {
        let (mut model, mut other) = (Model::new(context.world())?, Model::new(context.world())?);
        let (sharding, table, mut row) = (&model.sharding, model.tables[0], [0.0; 5]);
        let (list, foreign) = ("not the parameters", "another sharding");
        assert_fails(sharding.look_up(&other.parameters, []), Argument, list);
        assert_fails(sharding.look_up_mut(&mut other.parameters, []), Argument, list);
        assert_fails(sharding.write_rows(&mut other.parameters, table, 0, &row, 0), Argument, list);
        assert_fails(other.sharding.own_rows(table), Argument, foreign);
        let lookup = Lookup::builder(other.tables[0], &[0], &mut row);
        assert_fails(sharding.look_up(&model.parameters, [lookup]), Argument, foreign);
        let lookup = Lookup::builder(table, &[0], &mut row).max_norm(1.0);
        assert_fails(sharding.look_up(&model.parameters, [lookup]), Argument, "look_up_mut");
        let lookup = Lookup::builder(table, &[0], &mut row[1..]);
        assert_fails(sharding.look_up(&model.parameters, [lookup]), Argument, "1 rows of 5");

        let done = sharding.look_up(&model.parameters, [Lookup::builder(table, &[0], &mut row)])?;
        assert_fails(done[0].gradients(&other.parameters, &row, None, None), Argument, list);
        let untrained = done[0].gradients(&model.parameters, &row, None, Some(&mut [0.0]));
        assert_fails(untrained, State, "trains_sample_weights");
        let zeros = || Tensor::zeros(&[1, 5]);
        let strayed = other.accumulator.add_lookup(other.keys[0], &done[0], zeros()?);
        assert_fails(strayed, Argument, list);
        let misplaced = model.accumulator.add_lookup(model.keys[1], &done[0], zeros()?);
        assert_fails(misplaced, Argument, "not parameter \"b\"");
    }

    fn no_rank_changes_rows_that_another_has_borrowed(context: 2) {
        let new = || Model::new(context.world());
        let mut models = [new()?, new()?];
        let [first, second] = &mut models;
        let (mine, lent) = if context.rank() == 0 { (first, second) } else { (second, first) };
        let whole = lent.sharding.gather(&lent.parameters, lent.tables[0].unit())?;
        let mut row = [0.0; 5];
        let lookup = Lookup::builder(mine.tables[0], &[0], &mut row).max_norm(0.1);
        let rescaled = mine.sharding.look_up_mut(&mut mine.parameters, [lookup]);
        assert_fails(rescaled, Mismatch, "change weights");
        assert!(whole[lent.tables[0]] == lent.expected[0]);
    }

    fn a_single_copy_is_not_looked_up_after_a_write_was_cut_short(context: 2) {
        let Model { sharding, mut parameters, tables, .. } = Model::new(context.world())?;
        let mut row = [0.0; 5];
        let done = sharding.look_up(&parameters, [Lookup::builder(tables[0], &[0], &mut row)])?;
        // An abort of the world could overtake the last collective of the other rank.
        let meeting = context.world().split(Some(0), 0)?.unwrap();
        meeting.barrier()?;
        context.world().abort("out of data")?;
        assert!(sharding.write_rows(&mut parameters, tables[0], 0, &row, 0).is_err());
        assert_fails(sharding.look_up(&parameters, []), Aborted, "cut short");
        assert_fails(done[0].gradients(&parameters, &row, None, None), Aborted, "cut short");
    }
}
