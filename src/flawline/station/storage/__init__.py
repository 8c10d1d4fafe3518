"""The station's data folder: its database, records, images and corrections."""
