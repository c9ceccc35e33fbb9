"""Support for pandapower's file formats: safe deserialisation, older versions, workbooks and tap changers."""
