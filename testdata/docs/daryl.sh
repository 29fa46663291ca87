# daryl-data holds two entries that `dsm append` of Daryl 1.0.2 wrote.
cp -R "$TESTDATA/daryl-data" data
