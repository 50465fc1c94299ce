"""Helpers as source to be linked, where Numba would also make machine code of each.

Numba optimises every function with all that it calls, and generates code for the lot. So a helper
at the bottom of a tree of calls is compiled again at each level above it. Here that is left to the
kernel at the top, which is the only one that runs.
"""

from typing import Any

from numba.core import codegen, compiler, registry, types


class _Source(codegen.JITCodeLibrary):
    """Only the quick passes on each function are run, which shrink what callers must link."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                manager, builder = self._codegen._function_pass_manager()
                manager.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _ToSource(compiler.Compiler):
    def define_pipelines(self) -> Any:
        state: Any = self.state
        state.library = _Source(state.targetctx.codegen(), "helper")
        state.flags.no_compile = True
        return super().define_pipelines()


class Helper(registry.CPUDispatcher):
    """Typed and lowered once, where `register_jitable` would do so for each kind of caller."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=_ToSource)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """A constant argument gets no version of its own."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)

    def add_overload(self, cres: Any) -> None:
        """Callers find it by its entry point, for which any object will do."""
        cres = cres._replace(entry_point=object())
        self.targetctx.insert_user_function(cres.entry_point, cres.fndesc, [cres.library])
        self.overloads[tuple(cres.signature.args)] = cres

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"Only kernels can call {self.py_func.__name__}.")
