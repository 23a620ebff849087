//! Ways to touch a look-up's memory before it has run, or to see a table's rows change. Each line
//! with a mark must fail to compile with that error, and no other line may.

use gradwire::*;

type Table = ShardedTensor<f32>;

pub fn free_the_ids(it: &Sharding, list: &Parameters, at: Table, ids: Vec<i64>, rows: &mut [f32]) {
    let lookup = Lookup::builder(at, &ids, rows);
    drop(ids); //~ E0505
    let _ = it.look_up(list, [lookup]);
}

pub fn change_the_offsets(it: &Sharding, list: &Parameters, at: Table, rows: &mut [f32]) {
    let mut offsets = [0];
    let lookup = Lookup::builder(at, &[1], rows).offsets(&offsets);
    offsets[0] = 1; //~ E0506
    let _ = it.look_up(list, [lookup]);
}

pub fn free_the_weights(it: &Sharding, list: &Parameters, lookup: LookupBuilder, all: Vec<f32>) {
    let lookup = lookup.sample_weights(&all);
    drop(all); //~ E0505
    let _ = it.look_up(list, [lookup]);
}

pub fn share_an_output(it: &Sharding, list: &Parameters, at: Table, rows: &mut [f32]) {
    let first = Lookup::builder(at, &[1], rows);
    let second = Lookup::builder(at, &[2], rows); //~ E0499
    let _ = it.look_up(list, [first, second]);
}

pub fn run_twice(it: &Sharding, list: &Parameters, lookup: LookupBuilder) {
    let _ = it.look_up(list, [lookup]);
    let _ = it.look_up(list, [lookup]); //~ E0382
}

pub fn read_in_a_rescale(it: &Sharding, list: &mut Parameters, at: Table, lookup: LookupBuilder) {
    let whole = it.gather(list, at.unit()).unwrap();
    let _ = it.look_up_mut(list, [lookup.max_norm(1.0)]); //~ E0502
    let _ = whole[at][0];
}

pub fn read_in_a_write(it: &Sharding, list: &mut Parameters, at: Table) {
    let whole = it.gather(list, at.unit()).unwrap();
    let _ = it.write_rows(list, at, 0, &whole[at], 0); //~ E0502
}

pub fn change_a_held_gradient(it: &mut Accumulator, key: Key<f32>, lookup: &Lookup) {
    let mut gradient = Tensor::zeros(&[1, 1]).unwrap();
    let _ = it.add_lookup(key, lookup, gradient);
    gradient.fill(0.0); //~ E0382
}

pub fn mix_element_types(at: Table, rows: &mut [f64]) {
    let _ = Lookup::builder(at, &[1], rows); //~ E0308
}

pub fn look_up_floats(at: Table, rows: &mut [f32]) {
    let _ = Lookup::builder(at, &[1.0], rows); //~ E0277
}
