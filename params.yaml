# Where each task's data lies. A task joins the pipeline when it has a line here.
# With `test` equal to `train`, the test set is held out of the training data.
data:
  # These two need no dataset, so their paths are the code that makes their data.
  synthetic: {train: bridgecore/tasks/synthetic/data.py, test: bridgecore/tasks/synthetic/data.py}
  photos: {train: stages/photos.py, test: stages/photos.py}
  # faces: {train: datasets/celeba, test: datasets/ffhq}
  # shapes: {train: datasets/ModelNet10, test: datasets/ModelNet10}
  # depth: {train: datasets/7scenes, test: datasets/7scenes}
  # haze: {train: datasets/RoadScene, test: datasets/RoadScene}
  # sonar: {train: datasets/dives, test: datasets/dives}
  # sonar_simulated: {train: stages/sonar, test: stages/sonar}
  # faces_paper: {train: datasets/ffhq, test: datasets/celeba_hq}
  # shapes_paper: {train: datasets/ShapeNet, test: datasets/ShapeNet}
  # depth_paper: {train: datasets/7scenes, test: datasets/7scenes}
  # own: {train: datasets/own, test: datasets/own}

# An existing Ray cluster's HOST:PORT, and each trial's share of a GPU. Unset, a local one starts.
cluster: {address: null, gpus: null}

# Prefect deployments, which `make up` or `python -m flows.deploy` creates. See docs/operations.md.
schedules:
  nightly: {flow: retrain, task: photos, cron: "0 2 * * *"}
  weekly-pairs: {flow: rho-sweep, task: synthetic, rho: [0, 0.001, 0.01, 0.1, 1], cron: "0 4 * * 6"}
  monthly-search: {flow: search, task: synthetic, cron: "0 4 1 * *"}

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
    search:                   # for the search flow, which writes its winners to `sweep.tuned`
      trials: 12
      space:
        optimiser.lr: {low: 0.001, high: 0.03, log: true}
        network.width: [64, 128, 256]

  photos:                     # 4× super-resolution of scikit-image's photographs
    prepare:
      name: photos
      size: 128
      source_size: 32
    sweep:
      rho: [1]
      methods: [auto]
      steps: 1500             # rather than a time, so that a slow machine gives the same model

  faces:                      # 8× super-resolution of any folder of faces
    prepare:
      name: faces
      size: 128
      source_size: 16
    sweep:
      rho: [1]
      methods: [auto]
      time: 10m
    metrics: [lpips]          # beyond the usual ones; these fetch weights

  shapes:                     # four views to 32³ voxels, from meshes, binvox files or arrays
    prepare:
      name: shapes
      size: 64
    sweep:
      rho: [0.1, 1]
      methods: [auto, paired]
      time: 5m

  depth:                      # 16-bit depth maps to photographs
    prepare:
      name: depth
      depth: "*.depth.png"
      image: "*.color.*"
      size: 64
    sweep:
      rho: [1]
      methods: [auto, regression]
      time: 2m

  haze:                       # remove haze and fuse infrared: M³FD, MSRS or RoadScene
    prepare:
      name: haze
      haze: {density: [0.3, 3], airlight: [0.7, 1], tested: {light: 0.8, medium: 1.6, dense: 2.6}}
    sweep:
      methods: [dcdb, static, goub]
      seeds: 3
      time: 4m
      presets:                # methods with settings of their own
        static: {method: dcdb, set: {guide: static}}
        goub: {method: goub, set: {guide: unused, directions: forward}}

  sonar:                      # recorded sonar and camera frames, both ways
    prepare:
      name: sonar
      sonar: sonar
      camera: camera
      pairs: time             # time, name, none, or a CSV file
      tolerance: 0.1          # seconds
      fan: null               # fitted; or {polar: true}, or {apex: [0.5, 1], aperture: 60, range: [0, 1]}
      size: 64
    sweep:
      methods: [darb, auto]
      time: 6m
    metrics: [lpips]

  sonar_simulated:            # DARB, its baselines and its ablations, on simulated scenes
    prepare:
      name: sonar-simulator
      scenes: 2000
      size: 64                # 256 on a GPU
    sweep:
      methods: [darb, darb-forward, darb-reverse, bibbdm, bdbm, bbdm-forward, bbdm-reverse, ot-cfm,
        no-pathways, no-realism, fixed-realism]
      time: 6m
      presets:
        darb-forward: {method: darb, set: {directions: forward}}
        darb-reverse: {method: darb, set: {directions: reverse}}
        bbdm-forward: {method: bbdm, set: {directions: forward}}
        bbdm-reverse: {method: bbdm, set: {directions: reverse}}
        no-pathways: {method: darb, set: {network.pathways: false}}
        no-realism: {method: darb, set: {terms.pairs.realism: none}}
        fixed-realism: {method: darb, set: {terms.pairs.realism: fixed}}
    metrics: [lpips, fd_tv]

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

  # The SDB paper's sizes and protocols. They need the full datasets and weeks of GPU time.
  # For a trial, set `steps: 3`, `seeds: 1` and `set: {batch: 2}`. docs/sdb.md has the details.
  shapes_paper:               # tables 3 and 9
    prepare:
      name: shapes
      size: 224
      cameras: random
      categories: ["02691156", "02828884", "02933112", "02958343", "03001627", "03211117",
        "03636649", "03691459", "04090263", "04256520", "04379243", "04401088", "04530566"]
    sweep:
      rho: [0, 0.5, 1]
      methods: [edm-2d, edm, lddbm, marginal, marginal+endpoint, marginal+cycles, sdb]
      protocol: hidden
      seeds: 5
      steps: 1000000
      presets:
        edm: &edm
          method: edm
          set: {terms.pairs.objective.log_normal: [-5.582, 1.2], solver.steps: 40}
        edm-2d: {<<: *edm, method: edm-2d}
        lddbm:
          method: lddbm
          set:
            <<: &shapes
              <<: &published
                network: {width: 256, heads: 8, depth: 6}
                optimiser: {lr: 0.0001, muon: false, weight_decay: 0.01, warmup: 0, cooldown: 0}
                solver.steps: 40
              codecs: {source: {width: 32}, target: {width: 64, light: false}}
            phases: &phases [bridge, bridge, bridge, codecs]
            terms.bridge.batch: 256
            terms.codecs.batch: 256
            terms.codecs.objective: &losses {predictive: 1, contrastive: 1, reconstruction: 0}
        sdb:
          method: sdb
          set: &shapes_sdb
            <<: *shapes
            phases: *phases
            terms:
              marginal: {batch: 256}
              cycle: {batch: 256}
              pairs: {batch: 256, objective: *losses}
              codecs: {batch: 256, weight: 1}
        marginal+cycles: {method: sdb, set: {<<: *shapes_sdb, terms.pairs.weight: 0}}
        marginal+endpoint:
          method: sdb
          set: {<<: *shapes_sdb, terms.pairs.weight: 0, terms.cycle.objective.trajectory: 0}
        marginal: {method: sdb, set: {<<: *shapes_sdb, terms.pairs.weight: 0, terms.cycle.weight: 0}}

  faces_paper:                # tables 2, 7 and 8
    prepare:
      name: faces
      size: 128
      source_size: 16
    sweep:
      rho: [0, 0.25, 0.5, 0.75, 1]
      methods: [diwa, lddbm, marginal, marginal+endpoint, marginal+cycles, sdb]
      protocol: hidden
      seeds: 5
      steps: 1000000
      presets:
        diwa:
          method: diwa
          set:
            network: {patch: 1, width: 64, multipliers: [1, 2, 4, 8, 8], depth: 2}
            refiner: {depth: 10, width: 64}
            optimiser: {lr: 0.0001, muon: false}
        lddbm:
          method: lddbm
          set:
            <<: &faces
              <<: *published
              codec: &kl_f32
                {channels: 64, patch: 1, width: 128, multipliers: [1, 1, 2, 2, 4, 4], depth: 2,
                 attention: 2, enlarge: 2}
              phases: *phases
              batch: 2
            terms.codecs.objective: &perceptual {<<: *losses, distance: lpips}
        sdb:
          method: sdb
          set: &faces_sdb {<<: *faces, terms.pairs.objective: *perceptual, terms.codecs.weight: 1}
        marginal+cycles: {method: sdb, set: {<<: *faces_sdb, terms.pairs.weight: 0}}
        marginal+endpoint:
          method: sdb
          set: {<<: *faces_sdb, terms.pairs.weight: 0, terms.cycle.objective.trajectory: 0}
        marginal: {method: sdb, set: {<<: *faces_sdb, terms.pairs.weight: 0, terms.cycle.weight: 0}}
    metrics: [lpips]

  depth_paper:                # table 10. The paper names no dataset or size; 256² is ours
    prepare:
      name: depth
      size: 256
    sweep:
      rho: [0, 0.25, 0.5, 1]
      methods: [sdb]
      protocol: hidden
      steps: 1000000
      presets:
        sdb:
          method: sdb
          set: {<<: *faces_sdb, codec: {<<: *kl_f32, enlarge: 1}, crop: 256}
    metrics: [fid, is, fd_tv, is_tv, lpips]
