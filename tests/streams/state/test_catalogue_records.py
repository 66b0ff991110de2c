from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import offering
from evenhand.streams.state.catalogue_records import decode_change, encode_change


def test_a_change_too_large_for_one_record_arrives_whole_in_several():
    change = offering({f"{n:0200}": {"kind": f"k{n % 5}", "size": n} for n in range(1, 6000)})
    records, whole, pieced = encode_change(change), Catalogue(), Catalogue()
    whole.apply(change)
    for record in records:
        pieced.apply(decode_change(record))
    assert len(records) > 1 and max(map(len, records)) < 1_000_000
    assert pieced.as_change() == whole.as_change()
