//! Ways to see sharded weights change, to write them without committing, or to touch a gradient
//! that is held. Each line with a mark must fail to compile with that error, and no other line may.

use std::mem;

use gradwire::*;

type Weights = ShardedTensor<f32>;

pub fn read_in_a_step(it: &Sharding, list: &mut Parameters, at: Weights, sgd: &mut Optimizer) {
    let unit = it.gather(list, at.unit()).unwrap();
    let _ = sgd.step(list); //~ E0502
    let _ = unit[at][0];
}

pub fn read_in_a_load(it: &Sharding, list: &mut Parameters, at: Weights) -> Result<f32> {
    let mut checkpoint = Checkpoint::new(list.group())?;
    checkpoint.add_parameters(list, "")?;
    let unit = it.gather(list, at.unit())?; //~ E0502
    checkpoint.load("folder")?;
    Ok(unit[at][0])
}

pub fn read_in_a_write(it: &Sharding, list: &mut Parameters, at: Weights) -> Result<f32> {
    let unit = it.gather(list, at.unit())?;
    it.write(list, at, 0, |weights| weights.fill(1.0))?; //~ E0502
    Ok(unit[at][0])
}

pub fn gather_in_a_write(it: &Sharding, list: &mut Parameters, at: Weights) -> Result<()> {
    it.write(list, at, 0, |_| drop(it.gather(list, at.unit()))) //~ E0502
}

pub fn keep_a_slice_after_forgetting(it: &Sharding, list: &Parameters, at: Weights) -> Result<f32> {
    let unit = it.gather(list, at.unit())?;
    let weights = &unit[at];
    mem::forget(unit); //~ E0505
    Ok(weights[0])
}

pub fn write_without_committing(it: &Sharding, list: &Parameters, at: Weights) -> Result<()> {
    let mut unit = it.gather(list, at.unit())?;
    Ok(unit[at].fill(1.0)) //~ E0596
}

pub fn write_after_committing(it: &Sharding, list: &mut Parameters, at: Weights) -> Result<()> {
    let mut kept = None;
    it.write(list, at, 0, |weights| kept = Some(weights))?; //~ E0521
    Ok(kept.unwrap().fill(1.0))
}

pub fn change_a_held_gradient(it: &mut Accumulator, key: Key<f32>, mut gradient: Tensor<f32>) {
    let _ = it.add(key, gradient);
    gradient.fill(0.0); //~ E0382
}

pub fn lend_a_gradient(it: &mut Accumulator, key: Key<f32>, gradient: &Tensor<f32>) {
    let _ = it.add(key, gradient); //~ E0308
}

pub fn mix_element_types(it: &mut Accumulator, key: Key<f32>, gradient: Tensor<f64>) {
    let _ = it.add(key, gradient); //~ E0308
}
