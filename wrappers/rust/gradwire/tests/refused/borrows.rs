//! Ways to free or alias memory that the library is using. Each line with a mark must fail to
//! compile with that error, and no other line may.

use std::mem;

use gradwire::Reduction::Sum;
use gradwire::*;

pub fn read_in_flight(world: &Group, tensor: Tensor<f32>) -> Result<f32> {
    let _request = world.start_all_reduce(tensor, Sum)?;
    Ok(tensor[0]) //~ E0382
}

pub fn free_after_forgetting(world: &Group, tensor: Tensor<f32>) -> Result<()> {
    mem::forget(world.start_all_reduce(tensor, Sum)?);
    Ok(drop(tensor)) //~ E0382
}

pub fn write_input_after_forgetting(world: &Group, mut input: Tensor<u8>) -> Result<()> {
    mem::forget(world.start_all_gather(input, Tensor::zeros(&[2])?, None)?);
    Ok(input.fill(0)) //~ E0382
}

pub fn keep_a_slice(world: &Group, tensor: Tensor<f32>) -> Result<f32> {
    let slice = &tensor[..];
    let _request = world.start_broadcast(tensor, 0)?; //~ E0505
    Ok(slice[0])
}

pub fn keep_rows(world: &Group, mut table: SparseTensor<f32>) -> Result<i64> {
    let indices = table.indices();
    world.all_reduce(&mut table, Sum)?; //~ E0502
    Ok(indices[0])
}

pub fn overlap(world: &Group, values: &mut [f32]) -> Result<()> {
    world.all_gather(&values[..1], values, None) //~ E0502
}

pub fn read_weights_in_a_step(mut list: Parameters, key: Key<f32>, mut sgd: Optimizer) -> f32 {
    let weights = &list[key];
    let _ = sgd.step(&mut list); //~ E0502
    weights[0]
}

pub fn checksum_a_lent_buffer(mut list: Parameters, key: Key<f32>, mut it: Reducer) -> Result<()> {
    let buffer = it.buffer(&list, key)?;
    list.gradient_checksums(0)?; //~ E0502
    Ok(buffer.fill(0.0))
}

pub fn read_weights_in_a_broadcast(list: Parameters, key: Key<f32>) -> f32 {
    mem::forget(list.start_broadcast(0));
    list[key][0] //~ E0382
}

pub fn keep_a_buffer_past_submit(list: &Parameters, key: Key<f32>, reducer: &mut Reducer) {
    let buffer = reducer.buffer(list, key).unwrap();
    let _ = reducer.submit([Gradient::in_buffer(key)]); //~ E0499
    buffer[0] = 1.0;
}

pub fn write_a_buffer_in_a_step(mut list: Parameters, key: Key<f32>, mut reducer: Reducer) {
    let mut optimizer = Optimizer::new(&list).unwrap();
    let buffer = reducer.buffer(&list, key).unwrap();
    let _ = optimizer.step(&mut list); //~ E0502
    let _ = list.gradient(key); //~ E0502
    let _ = list.sum_tied(); //~ E0502
    drop(reducer); //~ E0505
    buffer[0] = 1.0;
}

pub fn free_a_gradient_early(key: Key<f32>, reducer: &mut Reducer, values: Vec<f32>) {
    let gradient = Gradient::dense(key, &values);
    drop(values); //~ E0505
    let _ = reducer.submit([gradient]);
}

pub fn keep_state_in_a_step(list: &mut Parameters, key: Key<f32>, adam: &mut Optimizer) {
    let state = adam.state::<f32>(list, key, "exp_avg").unwrap();
    let _ = adam.step(list); //~ E0499
    state[0] = 1.0;
}

pub fn read_weights_in_a_load(world: &Group, mut list: Parameters, key: Key<f32>) -> Result<f32> {
    let mut checkpoint = Checkpoint::new(world)?;
    checkpoint.add_parameters(&mut list, "")?;
    let weights = &list[key]; //~ E0502
    checkpoint.load("folder")?;
    Ok(weights[0])
}

pub fn load_into_freed_memory(world: &Group, mut mean: Vec<f32>) -> Result<()> {
    let mut checkpoint = Checkpoint::new(world)?;
    checkpoint.add_tensor("mean", &mut mean)?;
    drop(mean); //~ E0505
    checkpoint.load("folder")
}

pub fn write_while_sending(channel: &mut Channel, message: &mut Message) -> Result<()> {
    mem::forget(channel.start_send(message)?);
    Ok(message.dense::<f32>(0)?.fill(0.0)) //~ E0596
}

pub fn keep_a_received_slice(channel: &mut Channel) -> Result<f32> {
    let mut message = channel.receive(None)?;
    let values = &message.dense::<f32>(0)?[..];
    message.clear()?; //~ E0502
    Ok(values[0])
}
