"""Tables and files of reports, as people, spreadsheets and public data sets write them."""
