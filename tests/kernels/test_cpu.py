from .contract import contract

TestCpu = contract("cpu")
