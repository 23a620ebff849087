//! What the types allow. Each line with a mark must fail to compile with that error, and no other
//! line may.

use gradwire::Reduction::Sum;
use gradwire::*;

fn send<T: Send>() {}
fn send_and_sync<T: Send + Sync>() {}

pub fn threads() {
    send_and_sync::<(Context, Group, Parameters, Schedule, Error)>();
    send_and_sync::<(Tensor<f32>, SparseTensor<f32>, AnyTensor, Request<Tensor<f32>>)>();
    send::<(Reducer, Optimizer, Checkpoint, Message, Request<Message>)>();
    send::<(Channel, Sender, Receiver, CheckpointReader)>();
    send::<(Sharding, Accumulator)>();
    send_and_sync::<Sharding>(); //~ E0277
    send_and_sync::<Accumulator>(); //~ E0277
    send_and_sync::<Reducer>(); //~ E0277
    send_and_sync::<Optimizer>(); //~ E0277
    send_and_sync::<Checkpoint>(); //~ E0277
    send_and_sync::<CheckpointReader>(); //~ E0277
    send_and_sync::<Message>(); //~ E0277
    send_and_sync::<Channel>(); //~ E0277
    send_and_sync::<Sender>(); //~ E0277
    send_and_sync::<Receiver>(); //~ E0277
}

/// A forgotten request would end the borrow with the work still running.
pub fn start_on_borrowed_memory(world: &Group, slice: &mut [f32], tensor: &mut Tensor<f32>) {
    std::mem::forget(world.start_all_reduce(slice, Sum)); //~ E0277
    std::mem::forget(world.start_broadcast(tensor, 0)); //~ E0277
}

pub fn take_weights_out(list: &mut Parameters, key: Key<f32>, other: &mut Tensor<f32>) {
    let _: &mut Tensor<f32> = &mut list[key]; //~ E0308
    let _: Tensor<f32> = other.clone(); //~ E0599
}

/// Another rank could send a byte that is no `bool`.
pub fn receive_a_bool(world: &Group) {
    let _ = world.broadcast(&mut [true], 0); //~ E0277
}

pub fn mix_element_types(world: &Group, key: Key<f32>) {
    let _ = world.all_gather(&[0f32], &mut [0f64; 2], None); //~ E0271
    let _ = Gradient::dense(key, &[0f64]); //~ E0308
}
