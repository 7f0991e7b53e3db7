"""What the recipe that builds from source must agree with. BitBake itself is run by hand."""

import re
import shutil

from support import ROOT, run

[RECIPE] = (ROOT / "yocto/meta-libllama-rs/recipes-support/libllama-rs").glob("libllama-rs_*.bb")


def variable(name):
    return re.search(rf'(?m)^{name} = "(.*)"$', RECIPE.read_text())[1]


def test_the_oldest_rust_is_cargos():
    assert f'rust-version = "{variable("LIBLLAMA_RS_OLDEST_RUST")}"' in (ROOT / "Cargo.toml").read_text()


def test_the_listed_files_are_a_source_tree(tmp_path):
    for name in variable("LIBLLAMA_RS_FILES").split():
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    run("cargo", "metadata", "--offline", "--locked", "--no-deps", "--format-version=1", cwd=tmp_path)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build")
