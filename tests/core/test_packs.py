from collections import Counter

import pytest

from penjing.core.folder import PACKAGE
from penjing.core.settings import read_toml
from penjing.curation.recipe import load_recipe

SHARED_ON_PURPOSE = {"leans_back", "pleasantry", "never_private"}


@pytest.mark.parametrize("recipe", sorted(path.stem for path in (PACKAGE / "recipes").glob("*.toml")))
def test_no_term_of_a_built_in_pack_extends_another_by_accident(recipe):
    files = [path for pack in load_recipe(recipe).packs for path in (PACKAGE / "packs" / pack).glob("*.toml")]
    names = Counter(name for path in files for name in read_toml(path).get("terms", {}))
    assert {name for name, count in names.items() if count > 1} <= SHARED_ON_PURPOSE
