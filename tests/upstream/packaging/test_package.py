"""The .deb under dpkg, in a root of its own, beside a package of upstream's library."""

import shutil

import pytest
from support import ROOT, UPSTREAM_BIN, run

pytestmark = pytest.mark.skipif(not shutil.which("dpkg"), reason="this system has no dpkg")

PROGRAM = """
const char * llama_print_system_info(void);
int puts(const char *);
int main(void) { puts(llama_print_system_info()); }
"""


@pytest.fixture(scope="module")
def package(prefix, tmp_path_factory):
    return run(ROOT / "scripts/make-deb", "-o", tmp_path_factory.mktemp("deb"), prefix).stdout.strip()


class System:
    def __init__(self, folder):
        self.folder, self.root = folder, folder / "root"
        self.root.mkdir()
        self.install_tree(folder / "base", "Package: base\nVersion: 1\nProvides: libc6 (= 9), libgcc-s1")

    def dpkg(self, *arguments):
        options = ["--force-not-root", "--force-script-chrootless", "--force-bad-path"]
        return run("dpkg", f"--root={self.root}", "--log=/dev/null", *options, *arguments).stderr

    def install_tree(self, tree, fields):
        (tree / "DEBIAN").mkdir(parents=True)
        (tree / "DEBIAN/control").write_text(f"{fields}\nArchitecture: all\nMaintainer: none\nDescription: none\n")
        run("dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, f"{tree}.deb")
        return self.dpkg("--install", f"{tree}.deb")

    def install_stock(self, version, file_name, fits=True):
        tree = self.folder / f"stock-{version}"
        for name in ("usr/bin", "usr/lib"):
            (tree / name).mkdir(parents=True)
        library = tree / "usr/lib" / file_name
        if fits:
            library.write_bytes((UPSTREAM_BIN / "libllama.so.1").read_bytes() + f"version {version}".encode())
        else:
            source = 'void llama_model_default_params(void) {} char * llama_print_system_info(void) { return ""; }'
            run("cc", "-xc", "-", "-shared", "-fPIC", "-Wl,-soname,libllama.so.1", "-o", library, input=source)
        (tree / "usr/lib/libllama.so.1").symlink_to(file_name)
        program = tree / "usr/bin/llama-cli"
        run("cc", "-xc", "-", "-xnone", library, "-Wl,-rpath,$ORIGIN/../lib", "-o", program, input=PROGRAM)
        self.stock = library.read_bytes()
        return self.install_tree(tree, f"Package: stock\nVersion: {version}")

    def uses_ours(self):
        return "libllama-rs" in run(self.root / "usr/bin/llama-cli").stdout

    def assert_only_stock_is_left(self, file_name):
        assert not self.uses_ours()
        assert {path.name for path in (self.root / "usr/lib").iterdir()} == {"libllama.so.1", file_name}
        assert (self.root / "usr/lib" / file_name).read_bytes() == self.stock
        assert not (self.root / "var/lib/libllama-rs").exists()


@pytest.fixture
def system(tmp_path):
    return System(tmp_path)


def test_installing_swaps_and_removing_restores(system, package):
    system.install_stock(1, "libllama.so.1.0.1")
    for _ in range(2):
        system.dpkg("--install", package)
        assert system.uses_ours()
    assert "All checks passed" in run(system.root / "usr/bin/llama-rs-check", "--no-speed").stdout
    system.dpkg("--remove", "libllama-rs")
    system.assert_only_stock_is_left("libllama.so.1.0.1")


@pytest.mark.parametrize("file_name", ["libllama.so.1.0.1", "libllama.so.1.0.2"], ids=["same-name", "new-name"])
def test_the_stock_package_comes_later_and_is_upgraded(system, package, file_name):
    assert "nothing is swapped" in system.dpkg("--install", package)
    for version, name in [(1, "libllama.so.1.0.1"), (2, file_name)]:
        system.install_stock(version, name)
        assert system.uses_ours()
    system.dpkg("--remove", "libllama-rs")
    system.assert_only_stock_is_left(file_name)


def test_an_upgrade_that_does_not_fit_is_left_alone(system, package):
    system.install_stock(1, "libllama.so.1.0.1")
    system.dpkg("--install", package)
    assert "NOT IN USE" in system.install_stock(2, "libllama.so.1.0.1", fits=False)
    assert not system.uses_ours()
    system.dpkg("--remove", "libllama-rs")
    system.assert_only_stock_is_left("libllama.so.1.0.1")


def test_removing_the_stock_package_first_leaves_nothing(system, package):
    system.install_stock(1, "libllama.so.1.0.1")
    system.dpkg("--install", package)
    system.dpkg("--remove", "stock")
    system.dpkg("--remove", "libllama-rs")
    assert list(system.root.rglob("*libllama*")) == []
