_target_: deepkac.pipeline.devices.Devices
accelerator: cpu
devices: 1  # processes that train together; with accelerator gpu, auto is one for each GPU
threads: null  # for each process; null shares out the cores
checkpoint_seconds: null
