# Where each task's data lies. A task joins the pipeline when it has a line here.
# With `test` equal to `train`, the test set is held out of the training data.
data:
  # These two need no dataset, so their paths are the code that makes their data.
  synthetic: {train: bridgecore/data/synthetic.py, test: bridgecore/data/synthetic.py}
  photos: {train: stages/photos.py, test: stages/photos.py}
  # faces: {train: datasets/celeba, test: datasets/ffhq}
  # own: {train: datasets/own, test: datasets/own}

# How each task is prepared and swept. docs/pipeline.md lists every key.
tasks:
  synthetic:
    prepare:
      name: synthetic
      classes: 6
      geometry: aligned       # or scrambled, which only pairs can identify
    sweep:
      rho: [0, 0.001, 1]      # shares of the pairs to reveal
      methods: [auto, paired]
      seeds: 2
      steps: 1500             # each trial's budget; or `time: 30s`
      grid: {}                # recipe keys to search, such as {optimiser: {lr: [0.001, 0.003]}}

  photos:                     # 4× super-resolution of scikit-image's photographs
    prepare:
      name: photos
      size: 128
      source_size: 32
    sweep:
      rho: [1]
      methods: [auto]
      time: 60s
      set: {crop: 64}         # random windows, since a few photographs are soon memorised

  faces:                      # 8× super-resolution of any folder of faces
    prepare:
      name: faces
      size: 128
      source_size: 16
    sweep:
      rho: [1]
      methods: [auto]
      time: 10m

  own:                        # your own folders or .npy arrays, inside `data.own`
    prepare:
      name: folders
      source: source
      target: target
      pairs: name             # name, rows, none, or a CSV file
    sweep:
      rho: [1]
      methods: [auto, regression]
      time: 10m
      set: {}                 # recipe keys to fix, such as {network: {width: 96}}
