"""The flags that are a short way to give one setting, and other tools' spellings."""

from typing import NamedTuple

from ganshift.labels.groups import NICKNAMES


class Flag(NamedTuple):
    name: str
    key: str
    value: str | None
    """What the help calls its value. Without one, the flag is a switch, and `--no_` turns its setting off."""
    help: str


ATTRIBUTE_FLAGS = {f"--{name.upper()}": name for name in NICKNAMES}
FLAGS = {
    "data": (
        Flag("--image_size", "data.image_size", "SIZE", "128, or 96x160 with the height first"),
        Flag("--load_size", "data.load_size", "N", "train on crops of images of N px, or native"),
        Flag("--names", "data.names", "A,B", "what to call trainA and trainB"),
        Flag("--direction", "data.direction", "A:B", "only this way, such as horse:zebra"),
        Flag("--paired", "data.paired", None, "images match, by stem or side by side"),
        Flag("--DATASET_SAMPLED", "data.sampled", "P", "use P percent of the training images"),
        Flag("--cache_dir", "run.cache_dir", "DIR", "where decoded images are kept"),
        Flag("--num_workers", "hardware.num_workers", "N", "threads that decode images"),
        Flag("--attributes", "data.attributes", "A,B", "the groups of labels to learn"),
        Flag("--ALL_ATTR", "data.all_attributes", None, "use every attribute in the table"),
        Flag("--TRAIN_MASK", "model.edits_masks", None, "edit semantic masks, and paint photos from them"),
        Flag("--parts", "train.parts", "LIST", "train only some of editor,painter,segmenter"),
        Flag("--MOD", "model.modulated", None, "styles modulate the kernels"),
        Flag("--SPLIT_STYLE", "model.split_style", None, "shorter styles for all groups but the first"),
        Flag("--FAN", "model.guided", None, "keep the detail of chosen classes"),
    ),
    "training": (
        Flag("--recipe", "train.recipe", "NAME", "photo, fast or stargan2"),
        Flag("--backbone", "train.backbone", "FILE", "a copy of photo's backbone, in place of the download"),
        Flag("--steps", "train.steps", "N", "the run's length; a larger one extends it"),
        Flag("--epochs", "train.steps", "N", "the same in epochs"),
        Flag("--steps_per_epoch", "run.steps_per_epoch", "N", "default: the images over the batch size"),
        Flag("--batch_size", "train.batch_size", "N", "images in a step"),
        Flag("--lr", "train.lr", "RATE", "learning rate"),
        Flag("--f_lr", "train.f_lr", "RATE", "the mapping network's learning rate"),
        Flag("--schedule", "train.schedule", "NAME", "constant, linear, cosine or trapezoid"),
        Flag("--warmup", "train.warmup", "N", "steps in which the rates rise from zero"),
        Flag("--milestones", "train.milestones", "LIST", "factors on the rates, such as 0:1,900:0.1"),
        Flag("--clip_norm", "train.clip_norm", "NORM", "the longest gradient of a network"),
        Flag("--seed", "train.seed", "N", "keys every random draw"),
        Flag("--run_dir", "run.dir", "DIR", "default: runs/<data set's name>"),
        Flag("--name", "run.dir", "NAME", "short for --run_dir runs/NAME"),
        Flag("--dated", "run.dated", None, "start in a subfolder with the date and time"),
        Flag("--restart", "run.restart", None, "move the old run aside and start anew"),
        Flag("--allow_changes", "run.allow_changes", None, "go on although settings or files changed"),
        Flag("--stop_at", "run.stop_at", "STEP", "save and stop at this step"),
        Flag("--limit_sec", "run.limit_sec", "S", "save and stop after S seconds"),
        Flag("--save_every", "run.save_every", "N", "steps between checkpoints"),
        Flag("--sample_every", "log.sample_every", "N", "steps between sample sheets; 0 for none"),
        Flag("--log_every", "log.every", "N", "steps between records"),
    ),
    "restoring": (
        Flag("--restore", "restore.at", "WHEN", "last (default), best, or a step"),
        Flag("--restore_average", "restore.average", "N", "the mean of N checkpoints"),
        Flag("--restore_only", "restore.networks", "LIST", "such as generator,mapping"),
        Flag("--reset", "restore.reset", "LIST", "optimisers,step; one of them; or nothing"),
        Flag("--strict", "restore.strict", None, "refuse weights that differ"),
        Flag("--no_strict", "restore.strict", None, "take what fits, and list the rest"),
    ),
    "using a model": (
        Flag(
            "--pretrained_model", "train.pretrained_model", "PATH", "a run, a model file, or hf://owner/name"
        ),
        Flag("--rgb_demo", "demo.input", "PATH", "the image, video or folder to translate"),
        Flag("--ref_demo", "demo.reference", "P", "styles from here; or hat=a.jpg hair=b.jpg"),
        Flag("--sem_demo", "demo.mask", "PATH", "the inputs' masks"),
        Flag("--region", "demo.region", "PATH", "translate only where this mask is white"),
        Flag("--keep", "demo.keep", "PATH", "keep the input where this mask is white"),
        Flag("--rgb_label", "demo.label", "NAME", "what the inputs show"),
        Flag("--target", "demo.target", "NAME", "dog, or hat=yes,bangs=no; default: each in turn"),
        Flag("--crop_face", "demo.crop_face", None, "translate the face alone, and paste it back"),
        Flag("--samples", "demo.samples", "N", "random styles per input, not the typical one"),
        Flag("--strength", "demo.strength", "S", "from the input (0) to its translation (1)"),
        Flag("--work_size", "demo.work_size", "N", "the networks see N px on the shorter side"),
        Flag("--detail", "demo.detail", "on|off", "keep the input's fine detail (default)"),
        Flag("--format", "demo.format", "NAME", "png (default), jpg, webp, tif or same"),
        Flag("--native", "demo.native", None, "translate at full resolution"),
        Flag("--glide", "demo.glide", None, "a GIF that glides from style to style"),
        Flag("--web", "demo.web", None, "serve a page and POST /translate on 127.0.0.1"),
        Flag("--port", "demo.port", "N", "the page's port"),
        Flag("--out", "output.dir", "PATH", "a folder, or one result's file"),
        Flag("--share_sheet", "output.share_sheet", None, "export real held-out images with the card"),
        Flag("--overwrite", "output.overwrite", None, "replace the results of another model, seed or input"),
    ),
    "scores and dashboards": (
        Flag("--eval_every", "eval.every", "N", "steps between quick evaluations; 0 for none"),
        Flag("--batch_size_eval", "eval.batch_size", "N", "images at once in an evaluation"),
        Flag("--eval_steps", "eval.steps", "N", "the most batches per value"),
        Flag("--num_workers_eval", "eval.num_workers", "N", "threads that decode images in eval and test"),
        Flag("--patience", "eval.patience", "N", "stop after N evaluations without a new best"),
        Flag("--features", "eval.features", "NAME", "classifier (default), dino, inception or a file"),
        Flag("--lpips", "eval.lpips", None, "measure diversity with LPIPS too"),
        Flag("--real", "eval.real", "DIR", "with --fake: score one folder against another"),
        Flag("--fake", "eval.fake", "DIR", "the generated images to score"),
        Flag("--source", "eval.source", "DIR", "their sources, for gap closed and structure lost"),
        Flag("--TENSORBOARD", "log.tensorboard", None, "write event files in the run folder"),
        Flag("--VISDOM", "log.visdom", None, "plot on a Visdom server"),
        Flag("--visdom_url", "log.visdom_url", "URL", "default: http://127.0.0.1:8097"),
        Flag("--WANDB", "log.wandb", None, "log to Weights & Biases"),
        Flag("--COMET", "log.comet", None, "log to Comet"),
    ),
    "looking inside": (
        Flag("--show_modules", "inspect.modules", None, "print the networks' layers"),
        Flag("--show_dict", "inspect.tensors", None, "print the networks' tensors"),
        Flag("--detect_anomaly", "inspect.anomalies", None, "find the operation whose gradient is NaN"),
        Flag("--profile", "inspect.profile", None, "trace the time and memory of a few steps"),
        Flag("--no_progress", "log.progress", None, "plain lines in place of the bar"),
    ),
    "hardware": (
        Flag("--GPU", "hardware.gpu", "LIST", "auto (default), NO_CUDA, all, or such as 0,1"),
        Flag("--precision", "hardware.precision", "NAME", "auto (default), fp32, bf16, fp16 or fp64"),
        Flag("--accumulate", "hardware.accumulate", "N", "split the batch in N, to save memory"),
        Flag("--deterministic", "hardware.deterministic", None, "repeat exactly on a GPU too"),
        Flag("--nproc", "hardware.nproc", "N", "start N processes on this machine"),
        Flag("--nnodes", "hardware.nnodes", "N", "the number of machines"),
        Flag("--node_rank", "hardware.node_rank", "N", "this machine's number, from 0"),
        Flag("--master_addr", "hardware.master_addr", "HOST", "the address of machine 0"),
        Flag("--master_port", "hardware.master_port", "PORT", "a free port on machine 0"),
        Flag("--backend", "hardware.backend", "NAME", "auto (default), horovod, nccl or gloo"),
        Flag("--scaling", "train.scaling", "RULE", "fixed (default), linear or sqrt"),
        Flag("--dist_log", "log.per_rank", None, "write a log for each worker"),
    ),
}
EVERY_FLAG = [flag for flags in FLAGS.values() for flag in flags]
FREQUENT = {  # --help shows only these, and so fits two screens
    *("--image_size", "--attributes", "--TRAIN_MASK", "--recipe", "--steps", "--batch_size", "--lr"),
    *("--run_dir", "--restart", "--pretrained_model", "--rgb_demo", "--ref_demo", "--target", "--samples"),
    *("--web", "--out", "--names", "--direction", "--TENSORBOARD", "--VISDOM", "--GPU", "--nproc"),
}

TRAINING_MODES = ("train", "pass")
READING_DATA = (*TRAINING_MODES, "test", "eval", "export")
# The modes that read a setting, by its key or else its section. With None, all do.
READ_BY: dict[str, tuple[str, ...] | None] = {
    **dict.fromkeys(("model", "train", "loss", "restore", "run", "log"), TRAINING_MODES),
    **dict.fromkeys(("train.seed", "train.pretrained_model", "restore.at", "restore.average"), None),
    **dict.fromkeys(("run.dir", "run.cache_dir", "log.progress", "inspect.modules", "inspect.tensors"), None),
    **dict.fromkeys(("data.load_size", "data.attributes", "data.all_attributes"), TRAINING_MODES),
    **dict.fromkeys(("eval.every", "eval.patience", "hardware.accumulate"), TRAINING_MODES),
    **dict.fromkeys(("data.sampled", "data.held_out", "hardware.num_workers"), READING_DATA),
    **dict.fromkeys(("inspect", "run.dated"), ("train",)),
    **dict.fromkeys(("eval.real", "eval.fake", "eval.source"), ("eval",)),
    "eval.rivals": ("eval", "test"),
    "eval": (*TRAINING_MODES, "eval"),
    "eval.num_workers": ("eval", "test"),
    "demo": ("demo",),
    "demo.target": ("test", "demo"),
    "output": ("test", "demo", "eval", "export"),
    "output.share_sheet": ("export",),
}


def modes_reading(key: str) -> tuple[str, ...] | None:
    return READ_BY.get(key, READ_BY.get(key.partition(".")[0]))


# Other tools' spellings. They stand in docs/other-tools.md and not in --help.
ALIASES = {
    "-c": "--config",
    "-m": "--mode",
    "-d": "--dataset",
    "-i": "--rgb_demo",
    "-j": "--num_workers",
    "--dataroot": "--dataset",
    "--crop_size": "--image_size",
    "--n_epochs": "--epochs",
    "--gpu_ids": "--GPU",
    "--demo_path": "--rgb_demo",
    "--nproc_per_node": "--nproc",
    "--dist_addr": "--master_addr",
    "--dist_port": "--master_port",
}
SHORTHANDS = {
    "--cpu": ["--GPU=NO_CUDA"],
    "--parallel": ["--GPU=all"],
    "--horovod": ["--backend=horovod", "--scaling=linear"],
    "--distributed": [],  # the launcher is detected
    "--load_last": [],  # a run always resumes
}

# What to say of a flag of CycleGAN, CUT, pix2pix, StarGAN v2 or SMILE that ganshift does not take.
NETWORKS = "The recipe chooses the networks: see --recipe, and --set model.base_width=N for their width."
NEEDLESS = "ganshift needs no such setting. Drop it."
ANSWERS = {
    "model": "Use --paired for pix2pix. CycleGAN and CUT are the default, and --mode demo applies a model.",
    "cut_mode": "Use --direction A:B to train one way, as CUT does.",
    "dataset_mode": "Use --paired for aligned data. --mode demo takes a single folder.",
    "which_direction": "Use --direction.",
    "phase": "Use --mode. Held-out images come from the data's val or test folder.",
    "checkpoints_dir checkpoint_dir sample_dir eval_dir save_path": "Use --run_dir, which holds them all.",
    "results_dir result_dir out_dir": "Use --out.",
    "n_epochs_decay niter_decay": "Add it to --n_epochs, and pass --schedule trapezoid.",
    "niter": "Use --epochs.",
    "total_iters": "Use --steps.",
    "lr_policy lr_decay_iters": "Use --schedule or --milestones.",
    "continue_train epoch_count": "A run resumes by itself when you repeat its command.",
    "epoch which_epoch load_iter resume_iter": "Use --restore STEP or --restore best.",
    "pretrained_name": "Use --pretrained_model.",
    "preprocess resize_or_crop": "Use --load_size N or --load_size native to train on crops.",
    "loadsize": "Use --load_size.",
    "finesize img_size": "Use --image_size.",
    "no_flip": "Use --set data.flip=0.",
    "randcrop_prob": "Use --set data.crop=P.",
    "max_dataset_size": "Use --DATASET_SAMPLED with a percentage.",
    "num_test": "--mode demo translates every file. For eval, use --set eval.sources=N.",
    "input_nc output_nc": "The bands of each domain are found from its files.",
    "num_threads nthreads": "Use --num_workers.",
    "display_winsize display_ncols flip_equivariance no_antialias no_antialias_up normg normd": NEEDLESS,
    "suffix model_suffix": "Use --run_dir, or --pretrained_model with --direction.",
    "evaluation_freq": "Use --eval_every.",
    "serial_batches pool_size no_dropout no_html aspect_ratio init_type init_gain gan_mode norm": NEEDLESS,
    "netg netd netf ngf ndf n_layers_d": NETWORKS,
    "lambda_l1": "Use --set loss.partner=W.",
    "lambda_a lambda_b lambda_cyc": "Use --set loss.cycle=W.",
    "lambda_identity nce_idt": "Use --set loss.content=W to keep more of the source.",
    "lambda_nce nce_layers nce_t num_patches": "Use --set loss.structure=W to keep more of the layout.",
    "lambda_gan": "That weight is 1. Scale the other losses with --set.",
    "lambda_reg": "Use --set loss.r1=W.",
    "lambda_sty": "Use --set loss.style=W.",
    "lambda_ds": "Use --set loss.diversity=W.",
    "ds_iter": "Use --set loss.diversity_steps=N.",
    **{name: f"Use --set train.{name}=X." for name in ("beta1", "beta2", "weight_decay")},
    **{name: f"Use --set model.{name}=N." for name in ("latent_dim", "style_dim")},
    "hidden_dim": "Use --set model.mapping_width=N.",
    "w_hpf": "Use --FAN, which takes its region from masks.",
    "wing_path lm_path inp_dir": "Use --crop_face in --mode demo, which needs no further weights.",
    "display_id display_server display_port display_env": "Use --VISDOM, and --visdom_url for the server.",
    "use_wandb": "Use --WANDB.",
    "wandb_project_name": "Use --WANDB with --set log.project=NAME.",
    "display_freq update_html_freq": "Use --sample_every.",
    "print_freq print_every": "Use --log_every.",
    "save_latest_freq save_epoch_freq save_by_iter": "Use --save_every, with steps or such as '5 epochs'.",
    "verbose": "Use --mode pass to see every setting, and --show_modules for the networks.",
    "train_img_dir val_img_dir": "Use --dataset with the folder above train and val.",
    "num_domains domains": "The subfolders of --dataset are the domains. --names renames trainA and trainB.",
    "src_dir": "Use --rgb_demo.",
    "ref_dir": "Use --ref_demo.",
    "val_batch_size": "Use --batch_size_eval.",
    "num_outs_per_domain": "Use --set eval.styles=N, or --samples in demo.",
}
EQUIVALENTS = {f"--{name}": answer for names, answer in ANSWERS.items() for name in names.split()}
