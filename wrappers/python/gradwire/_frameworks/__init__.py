"""What gradwire.deepspeed, .transformers, .accelerate and .lightning share.

keys.py         which keys a DeepSpeed configuration may have
config.py       reading one, and reconciling it with a framework's own settings
optimizers.py   the optimizer and the scheduler that it names
schedulers.py   DeepSpeed's warm-up schedules
loss_scaler.py  its loss scale
weights.py      converting weights, and loading whole ones into a sharded model
setup.py        wrapping a model as it says, and saving it
stepper.py      clipping and stepping an optimizer, ours or not
"""
