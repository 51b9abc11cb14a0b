"""The subcommands, in the order of the help."""

from labelchain._cli.demo import demo
from labelchain._cli.evaluate import evaluate
from labelchain._cli.explain import explain
from labelchain._cli.predict import predict
from labelchain._cli.reproduce import reproduce
from labelchain._cli.score import score
from labelchain._cli.train import train
from labelchain._cli.warmup import warmup

COMMANDS = (demo, train, predict, explain, evaluate, score, reproduce, warmup)
