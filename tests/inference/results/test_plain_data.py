"""Specs as JSON."""

from thali.inference.results.plain_data import subclasses
from thali.models.part import Part


def test_no_two_parts_of_a_spec_share_the_name_that_a_file_knows_them_by():
    ours = {each for each in subclasses(Part) if each.__module__.startswith("thali.")}
    assert len({each.__name__ for each in ours}) == len(ours) > 20
