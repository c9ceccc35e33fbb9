import io
import zipfile
from datetime import timedelta

import pandas as pd
import pytest

from tieline_wire.common.errors import UserError

LOADS = "Steel mill,Town\n900,3\n600,2"
REACTIVE_LOADS = "Steel mill,Town\n70,1\n60,2"
GENS = "Dam,Wind park\n20,800\n10,500"


def build_workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content) as workbook:
        for name, text in sheets.items():
            pd.read_csv(io.StringIO(text)).to_excel(workbook, sheet_name=name, index=False)
    return content.getvalue()


def build_open_document(text):
    def format_cell(cell):
        kind = f'"float" office:value="{cell}"' if cell.isdecimal() else '"string"'
        return f"<table:table-cell office:value-type={kind}><text:p>{cell}</text:p></table:table-cell>"

    rows = "".join(
        f"<table:table-row>{''.join(map(format_cell, line.split(',')))}</table:table-row>" for line in text.split("\n")
    )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest></manifest:manifest>")
        archive.writestr(
            "content.xml",
            f'<office:spreadsheet><table:table table:name="Sheet1">{rows}</table:table></office:spreadsheet>',
        )
    return content.getvalue()


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"loads-p_set.csv": LOADS, "loads-q_set.csv": REACTIVE_LOADS}, {}),
        ({"Load active power.csv": LOADS, "load_q.xlsm": build_workbook(Sheet1=REACTIVE_LOADS)}, {}),
        ({"load_p.csv": LOADS, "load_q.ods": build_open_document(REACTIVE_LOADS)}, {}),
        ({"day.xlsx": build_workbook(Wirkleistung=LOADS, Blindleistung=REACTIVE_LOADS)}, {}),
        ({"a.csv": LOADS, "b.csv": REACTIVE_LOADS, "c.csv": GENS}, {"a.*": "load_p", "b.*": "load_q", "*": ""}),
        ({"load_p.csv": LOADS, "load_q.csv": REACTIVE_LOADS, "old/load_p.csv": LOADS}, {"old/": ""}),
    ],
)
def test_tables_of_one_scenario(read_files, files, options):
    (scenario,) = read_files(files, files=options)
    assert scenario.rows[0, :4].tolist() == [900, 3, 70, 1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"jan.csv": LOADS, "2031/dec/load_p.csv": LOADS}, "2031 holds tables that are nested too deep"),
        ({"load_p.csv": LOADS, "feb/load_p.csv": LOADS}, "feb holds tables that are nested too deep"),
        ({"jan.csv": LOADS, "feb.feather": "?"}, r"feb\.feather: this file format is not supported"),
        ({"jan.csv": LOADS, "feb.xls": LOADS}, r"feb\.xls: not a readable table"),
        ({"load_p.csv": LOADS, "load_q.csv.zip.001": "?"}, "this file format is not supported"),
        ({"load_p.csv": LOADS, "load_q (1).csv": LOADS, "time_interval.info": "00:15"}, "its name must say"),
        ({"Verbrauch.csv": LOADS, "Erzeugung.csv": GENS}, "look like parts of one scenario"),
    ],
)
def test_no_table_is_dropped(read_files, files, message):
    with pytest.raises(UserError, match=message):
        read_files(files)


def test_unread_files_and_sheets_are_reported(read_files, caplog):
    workbook = build_workbook(Loads=LOADS, Other="a,b\n1,2\n3,4")
    read_files({"jan.xlsx": workbook, "feb.csv~": LOADS, "README.txt": "Notes", "plot.png": "?"})
    assert "these files are not read: feb.csv~\n" in caplog.text
    assert "sheet 'Other' is not read" in caplog.text


def test_interval_file_applies_to_single_tables(read_files):
    (scenario,) = read_files({"jan.csv": LOADS, "time_interval.info": "00:15"})
    assert scenario.interval == timedelta(minutes=15)
